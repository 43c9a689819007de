"""`--reload`: takes up each change to the agent's code, unless that is broken."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from subprocess import DEVNULL
from tempfile import TemporaryFile
from types import CodeType

from voice_server.agent import Agent
from voice_server.cli import authors_modules
from voice_server.cli.authors_modules import (
    LOADS,
    drop_bytecode,
    forget_modules_beside,
    load_whole,
    modules_beside,
    put_back,
)
from voice_server.cli.deferred_modules import DeferredImports, DeferredModules
from voice_server.errors import VoiceServerError
from voice_server.folder_watch import changes_in
from voice_server.server.agent_resolver import AgentResolver, AgentSource
from voice_server.tools.threads import in_thread

LOAD_SECONDS = 60
Equip = Callable[[Agent], Awaitable[None]]


class Reloader:
    """Replaces the resolver's agent. Models stay loaded, and live calls keep theirs.

    New code is first tried in a process of its own. There it may hang, crash or run half way, while the
    modules that calls use stay as they are.
    """

    def __init__(self, agent_file: Path, resolver: AgentResolver) -> None:
        self._file, self._resolver = agent_file, resolver
        self._from_load = set(modules_beside(agent_file))
        deferred = DeferredModules(agent_file, self._from_load)
        self._excused = set(deferred.failures)  # they were broken at the start, so may be unused
        self._imports = DeferredImports(agent_file, deferred.code)
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self._imports)

    async def keep_reloading(self, equip: Equip, on_watching: Callable[[], None]) -> None:
        """Reload after each change. `equip` prepares a new agent for calls, or raises."""
        trying: asyncio.Task[None] | None = None
        turn = asyncio.Lock()
        async with asyncio.TaskGroup() as group:
            try:
                async with aclosing(changes_in(self._file.resolve().parent, only_python=True)) as changes:
                    try:
                        await anext(changes)
                    finally:
                        on_watching()
                    async for _ in changes:
                        if trying:  # which may hang on the code that has just been mended
                            trying.cancel()
                        trying = group.create_task(self._reload_and_tell(equip, turn))
            except OSError as error:
                print(f"Error: changes will not be noticed: {error}", file=sys.stderr, flush=True)

    async def reload(self, equip: Equip) -> None:
        """Replace the agent, or raise `VoiceServerError` with all as it was."""
        imported = modules_beside(self._file).keys() - self._from_load  # by calls, maybe with `importlib`
        also = imported | self._imports.earlier.keys()
        try:
            async with asyncio.timeout(LOAD_SECONDS):
                await self._try_apart(also)
            before, old_code = modules_beside(self._file), self._imports.code
            self._imports.code = {}
            loading = asyncio.ensure_future(self._load(also))
            try:
                source, self._imports.code = await asyncio.shield(loading)
                from_load = set(modules_beside(self._file))
                self._imports.earlier |= {name: before[name] for name in before.keys() - self._from_load}
                for agent in AgentResolver(source).likely:
                    await equip(agent)
            except BaseException:
                await asyncio.wait([loading])  # a thread cannot be cancelled
                put_back(self._file, before)
                self._imports.code = old_code
                raise
        except TimeoutError:
            raise VoiceServerError(f"{self._file} had not loaded after {LOAD_SECONDS} s.") from None
        self._resolver.source, self._from_load = source, from_load
        self._excused -= from_load | self._imports.code.keys()

    async def _load(self, also: set[str]) -> tuple[AgentSource, dict[str, CodeType]]:
        def load() -> tuple[AgentSource, dict[str, CodeType]]:
            forget_modules_beside(self._file)
            return load_whole(self._file, also, self._excused)

        return await asyncio.wait_for(in_thread(load), LOAD_SECONDS)

    async def _reload_and_tell(self, equip: Equip, turn: asyncio.Lock) -> None:
        try:
            async with turn:
                await self.reload(equip)
        except Exception as error:
            print(f"Error: {error}\nThe agent stays as it was.", file=sys.stderr, flush=True)
        else:
            print(f"Reloaded {self._file}.", flush=True)

    async def _try_apart(self, also: set[str]) -> None:
        drop_bytecode(self._file)
        program = sys.executable, "-B", "-P", "-m", authors_modules.__name__
        with TemporaryFile("w+", errors="replace") as report:  # a pipe could be kept open by its children
            trial = await asyncio.create_subprocess_exec(
                *program,
                *(str(self._file.resolve()), " ".join(also), " ".join(self._excused), *sys.path),
                stdin=DEVNULL,
                stdout=report,
                stderr=DEVNULL,
            )
            try:
                await trial.wait()
            finally:
                with suppress(ProcessLookupError):
                    trial.kill()
                await trial.wait()
            report.seek(0)
            if (said := report.read().strip()) != LOADS:
                ended = f"Loading {self._file} ends the process, with status {trial.returncode}."
                raise VoiceServerError(said or ended)
