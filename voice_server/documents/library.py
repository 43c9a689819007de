"""One folder of documents, kept indexed while the server runs."""

import asyncio
import hashlib
import json
import logging
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from voice_server.documents.search import Index, Passage
from voice_server.engines.protocols import Embedder
from voice_server.engines.scheduler import Lane
from voice_server.settings import Settings

log = logging.getLogger("voice_server")
INDEX_FORMAT = 1  # an index is only a cache, so a new format gets a new file


class Library:
    """A searchable folder of documents. It indexes them at once, and after each change if it `watches`."""

    def __init__(
        self, folder: Path, home: Path, embedder: Embedder | None, settings: Settings, *, watches: bool
    ) -> None:
        self.embedder, self.lane = embedder, Lane("documents")
        self._folder = folder
        chosen = {
            "embedder": settings.embedder if embedder else "none",
            "router_model": settings.router_model,
        }
        name = hashlib.sha256(ascii([INDEX_FORMAT, str(folder), chosen]).encode()).hexdigest()[:16]
        self._index = Index(path := home / f"{name}.db", embedder)
        chosen["cache_dir"] = str(settings.cache_dir)
        self._options = json.dumps({"folder": str(folder), "index": str(path), "settings": chosen})
        self._indexer: subprocess.Popen[str] | None = None
        self._reported: set[str] = set()
        self._changed, self._indexed, self._closing = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._indexing = asyncio.create_task(self._keep_indexed())
        self._watching = asyncio.create_task(self._watch() if watches else asyncio.sleep(0))

    async def until_indexed(self, at_most: float) -> None:
        """Wait until the folder has been indexed once, or for `at_most` seconds."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._indexed.wait(), at_most)

    async def search(self, text: str) -> list[Passage]:
        """Return the passages that best fit a text, best first."""
        return await self.lane.run(lambda: self._index.search(text))

    async def aclose(self) -> None:
        self._closing.set()
        self._indexing.cancel()
        if self._indexer:
            self._indexer.kill()
        await asyncio.gather(self._indexing, self._watching, return_exceptions=True)
        self.lane.close()

    async def _watch(self) -> None:
        import watchfiles

        try:
            async for _ in watchfiles.awatch(self._folder, stop_event=self._closing, debounce=1000):
                self._changed.set()
        except (OSError, RuntimeError) as error:
            log.warning("Changes in %s will not be noticed: %s", self._folder, error)

    async def _keep_indexed(self) -> None:
        await asyncio.to_thread(self._index.reload)
        while True:
            self._changed.clear()
            command = [sys.executable, "-P", "-m", "voice_server.documents.indexer", self._options]
            self._indexer = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            output, _ = await asyncio.to_thread(self._indexer.communicate)
            problems = {json.loads(line) for line in output.splitlines() if line.startswith('"')}
            problems |= {"The indexer failed."} if self._indexer.returncode else set()
            for problem in sorted(problems - self._reported):
                log.warning("%s: %s", self._folder, problem)
            self._reported = problems
            await asyncio.to_thread(self._index.reload)
            self._indexed.set()
            await self._changed.wait()
