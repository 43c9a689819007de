"""Loads an agent file together with the modules beside it, so that they can be replaced as one.

Run as a program, it tries that load, and prints what is wrong.
"""

import ast
import importlib
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType

from voice_server.cli.agent_file import MODULE, describe_error, load_agent
from voice_server.errors import VoiceServerError
from voice_server.server.agent_resolver import AgentSource

LOADS = "It loads."


def modules_beside(path: Path) -> dict[str, ModuleType]:
    """Return the loaded modules in the agent file's folder, with that file's own."""

    def is_beside(name: str, module: object) -> bool:
        fields = getattr(module, "__dict__", {})
        if name.partition(".")[0] in ("voice_server", "__main__"):
            return False
        if file := fields.get("__file__"):
            return str(file).endswith(".py") and str(file).startswith(folder) and "site-packages" not in file
        return "__path__" in fields and Path(folder, *name.split(".")).is_dir()  # it has no __init__.py

    folder = f"{path.resolve().parent}{os.sep}"
    return {name: each for name, each in list(sys.modules.items()) if name == MODULE or is_beside(name, each)}


def put_back(path: Path, modules: dict[str, ModuleType]) -> None:
    """Have `modules` take the place of all those in the agent file's folder."""
    unwanted = modules_beside(path).keys() - modules.keys()
    sys.modules.update(modules)
    for name in unwanted:
        sys.modules.pop(name, None)


def forget_modules_beside(path: Path) -> None:
    """Unload the modules in the agent file's folder, so that the next load reads them anew."""
    importlib.invalidate_caches()
    drop_bytecode(path)
    put_back(path, {})


def drop_bytecode(path: Path) -> None:
    """Delete the compiled copies of the loaded modules, which miss an edit within a second of the last."""
    for module in modules_beside(path).values():
        if file := vars(module).get("__file__"):
            with suppress(OSError):
                Path(cache_from_source(file)).unlink()


def load_whole(path: Path, also: Collection[str], excused: Collection[str]) -> AgentSource:
    """Load the agent, the modules beside it that its functions will import, and `also` these."""
    source = load_agent(path)
    if failures := {name: why for name, why in import_deferred(path, also).items() if name not in excused}:
        raise VoiceServerError(next(iter(failures.values())))
    return source


def import_deferred(path: Path, also: Collection[str] = ()) -> dict[str, str]:
    """Import the modules in the folder that functions import only when they run. Return any failures.

    A call would otherwise read such a module as it is on disk by then, which may be broken.
    """
    folder, failures, wanted = path.resolve().parent, dict[str, str](), set(also)
    read, tried = set[str](), set[str]()
    while True:
        for name, module in modules_beside(path).items():
            if name not in read:
                read.add(name)
                wanted.update(_imported_in_functions(module, path))
        if not (names := sorted(name for name in wanted - tried if _is_in(folder, name))):
            return failures
        for name in names:
            tried.add(name)
            try:
                importlib.import_module(name)
            except (Exception, SystemExit) as error:
                failures[name] = describe_error(error, path.resolve())


def _imported_in_functions(module: ModuleType, agent_file: Path) -> Iterator[str]:
    file = agent_file if module.__name__ == MODULE else vars(module).get("__file__")
    try:
        tree = ast.parse(Path(file).read_bytes() if file else "")
    except (OSError, SyntaxError, ValueError):  # it has changed again, and will be loaded again
        return
    functions = (each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef))
    for node in (node for function in functions for node in ast.walk(function)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = (module.__package__ or "").rsplit(".", node.level - 1)[0] if node.level else ""
            base = ".".join(filter(None, [package, node.module]))
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _is_in(folder: Path, name: str) -> bool:
    place = Path(folder, *name.split("."))
    return bool(name) and (Path(f"{place}.py").is_file() or (place / "__init__.py").is_file())


def _try_load(path: str, also: str, excused: str, *search_path: str) -> None:
    sys.path[:] = search_path
    report = os.fdopen(os.dup(sys.stdout.fileno()), "w", errors="replace")
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # the real load prints the same
    try:
        load_whole(Path(path), also.split(), excused.split())
        print(LOADS, file=report, flush=True)
    except VoiceServerError as error:
        print(error, file=report, flush=True)
    os._exit(0)  # a thread of the author's must not keep it


if __name__ == "__main__":
    _try_load(*sys.argv[1:])
