"""`voice-server models`."""

from rich.console import Console
from rich.table import Table

from voice_server.engines.engines import Engines
from voice_server.settings import Settings


def show_models(settings: Settings, *, fetch: bool, for_tools: bool) -> None:
    engines = Engines.chosen_by(settings, for_tools=for_tools)
    if fetch:
        engines.fetch(with_reasoner=True)
    table = Table("role", "model", "licence", "state", box=None, pad_edge=False)
    for role, engine in engines.by_role().items():
        for files in engine.files():
            table.add_row(role, files.name, files.licence, "ready" if files.is_ready() else "not fetched")
    console = Console(markup=False, highlight=False, width=200)
    console.print(table)
    console.print(f"\nModels are kept in {settings.cache_dir}.")
