"""The models that a task may borrow to make sense of a page. Each is loaded when it is first needed."""

from contextlib import closing

from voice_server.audio.frames import Samples
from voice_server.engines.engines import Engines
from voice_server.engines.protocols import Embedder
from voice_server.engines.scheduler import Priority, working
from voice_server.settings import Settings


class Senses:
    def __init__(self, engines: Engines, settings: Settings) -> None:
        self._engines, self._settings = engines, settings

    async def embedder(self) -> Embedder | None:
        return await self._engines.late_embedder(self._settings)

    async def transcribe(self, audio: Samples, language: str) -> str:
        recogniser = await self._engines.late_recogniser(self._settings)
        with closing(recogniser.open(language)) as recognition, working(Priority.AHEAD):
            recognition.feed(audio)
            return (await recognition.flush()).text
