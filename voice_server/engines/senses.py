"""Gives a task the use of the server's embedder and recogniser."""

from contextlib import closing

from voice_server.audio.frames import Samples
from voice_server.engines.engines import Engines
from voice_server.engines.protocols import Embedder
from voice_server.engines.scheduler import Priority, working
from voice_server.settings import Settings


class Senses:
    """The models with which a task reads a page or hears its audio. Each is loaded on first use."""

    def __init__(self, engines: Engines, settings: Settings) -> None:
        self._engines, self._settings = engines, settings

    async def embedder(self) -> Embedder | None:
        return await self._engines.late_embedder(self._settings)

    async def transcribe(self, audio: Samples, language: str) -> str:
        """Return the text of a 16 kHz clip. Live calls' turns go first."""
        recogniser = await self._engines.late_recogniser(self._settings)
        with closing(recogniser.open(language)) as recognition, working(Priority.AHEAD):
            recognition.feed(audio)
            return (await recognition.flush()).text
