"""One call's use of its synthesiser."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from voice_server.audio.frames import AGENT_RATE
from voice_server.audio.utterance import Utterance
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.engines.limits import limited_speech
from voice_server.engines.protocols import Speech, Synthesiser
from voice_server.engines.streaming_synthesis import SpeechConnection, is_streaming
from voice_server.journal.events import Event
from voice_server.journal.sink import EventSink
from voice_server.speaking.speech_text import Clause, Word
from voice_server.speaking.streamed_voicing import StreamedVoicing
from voice_server.speaking.voicing import Voicing

MOST_KEPT = 3  # connections for the languages that a `floor_policy` speaks in


@dataclass(frozen=True)
class Speaker:
    """A synthesiser with one of its voices, in a language."""

    synthesiser: Synthesiser = field(compare=False)  # which need not be hashable
    voice: str
    language: str
    _synthesiser_id: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_synthesiser_id", id(self.synthesiser))


class CallVoice:
    """Keeps a connection open for the voice that a call speaks in, if its synthesiser is a streaming one."""

    def __init__(self, events: EventSink, active: ActiveAgent) -> None:
        self._events, self._active = events, active
        self._kept: list[Speaker] = []
        self._connections: dict[Speaker, SpeechConnection] = {}
        self._users = Counter[Speaker]()
        self._closing: set[asyncio.Task[None]] = set()
        self._is_running = False

    @property
    def speaker(self) -> Speaker:
        """The one that a reply begun now is spoken by."""
        language = self._active.language
        return Speaker(self._active.engines.synthesiser, language.voice, language.spoken.code)

    def connect(self) -> None:
        """Open the call's connection, if its synthesiser has one. `aclose` must follow."""
        self._is_running = True
        self._follow_speaker()

    def read(self, event: Event) -> None:
        if self._is_running:
            self._follow_speaker()

    def _follow_speaker(self) -> None:
        """Follow a change of synthesiser, voice or language, so that the next reply finds a connection."""
        if not (self._kept or is_streaming(self._active.engines.synthesiser)):
            return
        if self._events.ended or self._active.client.written:
            self._keep_only([])
        elif not self._active.agent.floor_policy:  # which chooses its own, with `keep`
            self._keep_only([self.speaker])

    def keep(self, speaker: Speaker) -> None:
        """Keep a connection for a speaker, beside those that were asked for most recently."""
        others = [each for each in self._kept if each != speaker and each.synthesiser is speaker.synthesiser]
        self._keep_only([speaker, *others][:MOST_KEPT])

    @contextmanager
    def streaming(
        self, speaker: Speaker, voicing: Voicing, *, paced: bool, on_audio: Callable[[], None] | None = None
    ) -> Iterator[StreamedVoicing]:
        """Yield the means to fill an utterance, whose connection lasts for the block."""
        assert is_streaming(speaker.synthesiser)
        self._users[speaker] += 1
        try:
            connection = self._connection_for(speaker)
            yield StreamedVoicing(
                self._events, speaker.synthesiser, connection, voicing, paced=paced, on_audio=on_audio
            )
        finally:
            self._users[speaker] -= 1
            self._close_unused()

    def speak(self, speaker: Speaker, text: str) -> AsyncGenerator[Speech]:
        """Do what `Synthesiser.speak` does, on the call's connection if there is one."""
        if is_streaming(speaker.synthesiser):
            return self._speak_whole(speaker, text)
        return limited_speech(speaker.synthesiser.speak(text, speaker.voice), text)

    async def aclose(self) -> None:
        self._users.clear()
        self._keep_only([])
        if self._closing:
            await asyncio.gather(*self._closing, return_exceptions=True)

    async def _speak_whole(self, speaker: Speaker, text: str) -> AsyncGenerator[Speech]:
        utterance = Utterance(0)
        with self.streaming(speaker, Voicing(utterance), paced=False) as streamed:
            await streamed.run(one_by_one([Clause(tuple(Word("", word) for word in text.split()))]))
        ends = [end / AGENT_RATE for end in utterance.word_ends]
        yield Speech(utterance.peek(utterance.length), AGENT_RATE, ends)

    def _keep_only(self, speakers: list[Speaker]) -> None:
        self._kept = [speaker for speaker in speakers if is_streaming(speaker.synthesiser)]
        for speaker in self._kept:
            self._connection_for(speaker)
        self._close_unused()

    def _connection_for(self, speaker: Speaker) -> SpeechConnection:
        if speaker not in self._connections:
            assert is_streaming(speaker.synthesiser)
            self._connections[speaker] = speaker.synthesiser.connect(speaker.voice, speaker.language)
        return self._connections[speaker]

    def _close_unused(self) -> None:
        for speaker in [each for each in self._connections if not (each in self._kept or self._users[each])]:
            self._closing.add(task := asyncio.create_task(self._connections.pop(speaker).aclose()))
            task.add_done_callback(self._closing.discard)


def one_by_one(clauses: Iterable[Clause]) -> Callable[[], Awaitable[Clause | None]]:
    """Return a source of clauses for `StreamedVoicing.run`, where all are known already."""
    rest = iter(clauses)

    async def next_clause() -> Clause | None:
        return next(rest, None)

    return next_clause
