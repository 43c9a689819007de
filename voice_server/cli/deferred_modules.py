"""Compiles the author's modules that are imported only when a function runs, and serves those imports.

Such a module may be a script with effects, so nothing but the author's own import ever runs it.
"""

import ast
import sys
from collections.abc import Collection, Iterator, Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from itertools import accumulate
from pathlib import Path
from types import CodeType, ModuleType

from voice_server.cli.agent_file import MODULE, describe_error


class DeferredModules:
    """The code, as it is now, of what the `loaded` modules may yet import from the folder, and of `also`."""

    def __init__(self, agent_file: Path, loaded: Collection[str], also: Collection[str] = ()) -> None:
        self.code: dict[str, CodeType] = {}
        self.failures: dict[str, str] = {}
        agent_file, seen = agent_file.resolve(), set[str]()
        wanted = {*loaded, *also}
        while wanted := wanted - seen:
            seen.add(name := min(wanted))
            wanted.update(accumulate(name.split("."), "{}.{}".format))
            if not (file := agent_file if name == MODULE else _file_of(name, agent_file.parent)):
                continue
            try:
                tree = ast.parse(file.read_bytes(), str(file))
                if name not in loaded:
                    self.code[name] = compile(tree, str(file), "exec", dont_inherit=True)
            except (OSError, SyntaxError, ValueError) as error:
                self.failures[name] = describe_error(error, agent_file)
            else:
                package = name if file.name == "__init__.py" else name.rpartition(".")[0]
                wanted.update(_imported_in(tree, package))


class DeferredImports:
    """A finder for `sys.meta_path`. It serves `code`, since the files on disk may be broken by then."""

    def __init__(self, agent_file: Path, code: Mapping[str, CodeType]) -> None:
        self._file, self.code = agent_file.resolve(), code
        self.earlier: dict[str, ModuleType] = {}  # each stands in for a later version that fails as it runs

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if not (code := self.code.get(name)):
            return None
        loader = _Loader(name, code, self.earlier.get(name), self._file)
        return spec_from_file_location(name, code.co_filename, loader=loader)


class _Loader(SourceFileLoader):
    def __init__(self, name: str, code: CodeType, earlier: ModuleType | None, agent_file: Path) -> None:
        super().__init__(name, code.co_filename)
        self._code, self._earlier, self._agent_file = code, earlier, agent_file

    def exec_module(self, module: ModuleType) -> None:
        earlier, self._earlier = self._earlier, None  # or each version would keep all before it
        try:
            exec(self._code, vars(module))
        except (Exception, SystemExit) as error:
            if not earlier:
                raise
            cause = describe_error(error, self._agent_file)
            print(f"Error: {cause}\nThe module stays as it was.", file=sys.stderr, flush=True)
            sys.modules[self.name] = earlier


def _imported_in(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package.rsplit(".", node.level - 1)[0] if node.level else ""
            if base := ".".join(filter(None, [start, node.module])):
                yield from (f"{base}.{alias.name}" for alias in node.names)


def _file_of(name: str, folder: Path) -> Path | None:
    if name.partition(".")[0] == "voice_server":
        return None
    place = Path(folder, *name.split("."))
    return next((file for file in (place / "__init__.py", Path(f"{place}.py")) if file.is_file()), None)
