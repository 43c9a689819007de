"""The things that go wrong. Each module here has a list named `ROWS`."""

import importlib
import pkgutil

from benchmarks.bystander.row import Row


def all_rows() -> dict[str, Row]:
    modules = (importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    return {row.name: row for module in modules for row in module.ROWS}
