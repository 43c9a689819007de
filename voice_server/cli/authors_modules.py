"""Loads an agent file together with the modules beside it, so that they can be replaced as one.

Run as a program, it tries that load, and prints what is wrong.
"""

import importlib
import os
import sys
from collections.abc import Collection
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from types import CodeType, ModuleType

from voice_server.cli.agent_file import MODULE, load_agent
from voice_server.cli.deferred_modules import DeferredModules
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


def load_whole(
    path: Path, also: Collection[str], excused: Collection[str]
) -> tuple[AgentSource, dict[str, CodeType]]:
    """Load the agent. Compile the modules beside it that its functions may import, and `also` these."""
    source = load_agent(path)
    deferred = DeferredModules(path, modules_beside(path), also)
    if failures := [why for name, why in deferred.failures.items() if name not in excused]:
        raise VoiceServerError(failures[0])
    return source, deferred.code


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
