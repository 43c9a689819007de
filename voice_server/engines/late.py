"""Engines that are loaded while the server runs, when a call first needs them."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from voice_server.engines.protocols import Engine
from voice_server.tools.threads import in_thread

E = TypeVar("E", bound=Engine)


class LateEngines:
    def __init__(self) -> None:
        self._loads: dict[str, asyncio.Task[Any]] = {}
        self._jobs: set[asyncio.Task[Any]] = set()
        self._made: list[Engine] = []

    async def get(self, role: str, make: Callable[[], E], *, fetch: bool) -> E:
        """A load that has failed is tried again."""
        if not (load := self._loads.get(role)) or (load.done() and load.exception()):
            load = self._loads[role] = self.run_ahead(self._load(make, fetch=fetch))
        engine: E = await asyncio.shield(load)
        return engine

    def run_ahead(self, job: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Its failure shows when the engine is used."""
        self._jobs.add(task := asyncio.create_task(job))
        task.add_done_callback(self._jobs.discard)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return task

    async def aclose(self) -> None:
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)
        await asyncio.gather(*(engine.aclose() for engine in self._made))

    async def _load(self, make: Callable[[], E], *, fetch: bool) -> E:
        self._made.append(engine := await in_thread(make))
        for files in engine.files() if fetch else ():
            await in_thread(files.fetch)
        await engine.start()
        return engine
