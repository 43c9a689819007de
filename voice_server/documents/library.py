"""One folder of documents, kept indexed while the server runs."""

import asyncio
import hashlib
import json
import logging
import math
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path

from voice_server.documents.search import DAMAGED, Index, Passage, Unreadable
from voice_server.engines.protocols import Embedder
from voice_server.engines.scheduler import Lane
from voice_server.folder_watch import changes_in
from voice_server.jobs import within
from voice_server.settings import Settings

log = logging.getLogger("voice_server")
INDEX_FORMAT = 1  # an index is only a cache, so a new format gets a new file
RETRY_SECONDS = 30  # after the indexer has failed, and between two rebuilds
REBUILD_WAIT_SECONDS = 2  # that a search waits, which is enough for a small folder


class Library:
    """A searchable folder of documents. It indexes them at once, and after each change if it `watches`."""

    def __init__(
        self, folder: Path, home: Path, embedder: Embedder | None, settings: Settings, *, watches: bool
    ) -> None:
        self.embedder, self.lane = embedder, Lane("documents")
        self._folder, self._upkeep = folder, Lane("indexing")  # its waits would fill a shared pool
        chosen = {
            "embedder": settings.embedder if embedder else "none",
            "router_model": settings.router_model,
        }
        name = hashlib.sha256(ascii([INDEX_FORMAT, str(folder), chosen]).encode()).hexdigest()[:16]
        self._index = Index(path := home / f"{name}.db", embedder)
        chosen["cache_dir"] = str(settings.cache_dir)
        self._options = {"folder": str(folder), "index": str(path), "settings": chosen}
        self._indexer: subprocess.Popen[str] | None = None
        self._reported: set[str] = set()
        self._changed, self._indexed, self._watched = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._is_damaged, self._rebuilt_at = False, -math.inf
        if not watches:
            self._watched.set()
        self._indexing = asyncio.create_task(self._keep_indexed())
        self._watching = asyncio.create_task(self._watch() if watches else asyncio.sleep(0))

    async def until_indexed(self, at_most: float) -> None:
        """Wait until the index has been built, or for `at_most` seconds."""
        if not self._indexed.is_set():
            await within(at_most, self._indexed.wait())

    async def search(self, text: str) -> list[Passage]:
        """Return the passages that best fit a text, best first. A damaged index is built again."""
        was_built = self._indexed.is_set()
        try:
            return await self.lane.run(lambda: self._index.search(text))
        except Unreadable as error:
            if was_built:
                self._rebuild(error)
        await self.until_indexed(REBUILD_WAIT_SECONDS)
        with suppress(Unreadable):
            return await self.lane.run(lambda: self._index.search(text))
        return []

    async def aclose(self) -> None:
        self._indexing.cancel()
        self._watching.cancel()
        if self._indexer:
            self._indexer.kill()
        await asyncio.gather(self._indexing, self._watching, return_exceptions=True)
        if self._indexer and self._indexer.returncode is None:
            await self._upkeep.run(self._indexer.communicate)
        self.lane.close()
        self._upkeep.close()

    def _rebuild(self, error: Unreadable) -> None:
        now = asyncio.get_running_loop().time()
        if self._indexed.is_set() and now - self._rebuilt_at > RETRY_SECONDS:
            log.warning("%s: %s", self._folder, DAMAGED.format(cause=error))
            self._is_damaged, self._rebuilt_at = True, now
            self._indexed.clear()
            self._changed.set()

    async def _watch(self) -> None:
        try:
            async with aclosing(changes_in(self._folder)) as changes:
                async for _ in changes:
                    self._changed.set()
                    self._watched.set()
        except OSError as error:
            log.warning("Changes in %s will not be noticed: %s", self._folder, error)
            self._watched.set()

    async def _keep_indexed(self) -> None:
        with suppress(Unreadable, sqlite3.Error):  # the indexer names any damage
            await self._upkeep.run(self._index.reload)
        await self._watched.wait()
        while True:
            self._changed.clear()
            told_before, self._reported = self._reported, set()
            has_worked, damage = await self._run_indexer(partial(self._report, told_before)), None
            try:
                await self._upkeep.run(self._index.reload)
            except Unreadable as error:
                damage = error
            except sqlite3.Error as error:
                self._report(told_before, f"The index could not be read: {error}.")
                has_worked = False
            if not self._is_damaged:  # or a search has found it so meanwhile
                self._indexed.set()
            if damage and has_worked:
                self._rebuild(damage)
            await (self._changed.wait() if has_worked else within(RETRY_SECONDS, self._changed.wait()))

    def _report(self, told_before: set[str], problem: str) -> None:
        self._reported.add(problem)
        if problem not in told_before:
            log.warning("%s: %s", self._folder, problem)

    async def _run_indexer(self, report: Callable[[str], None]) -> bool:
        """Report each problem as the indexer finds it, and return whether that has done its work."""
        options, self._is_damaged = json.dumps(self._options | {"anew": self._is_damaged}), False
        command = [sys.executable, "-P", "-m", "voice_server.documents.indexer", options]
        try:
            self._indexer = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        except OSError as error:
            report(f"The indexer could not be started: {error.strerror}.")
            return False
        assert self._indexer.stdout
        while line := await self._upkeep.run(self._indexer.stdout.readline):
            if line.startswith('"'):
                report(json.loads(line))
        await self._upkeep.run(self._indexer.communicate)
        if (status := self._indexer.returncode) < 0:
            report(f"The indexer was ended by signal {-status}.")
        return not status
