"""Voices a reply's clauses as they come, a little ahead of the playout."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from voice_server.agent import Agent
from voice_server.audio.frames import AGENT_RATE, silence
from voice_server.audio.playout import FRAME
from voice_server.audio.utterance import Utterance
from voice_server.engines.protocols import Speech
from voice_server.engines.streaming_synthesis import is_streaming
from voice_server.journal.sink import EventSink
from voice_server.speaking.call_voice import CallVoice, Speaker
from voice_server.speaking.speech_text import Clause, pronounced
from voice_server.speaking.voicing import Voicing

SECONDS_AHEAD = 3.0  # audio made further ahead than this is mostly wasted on an interruption
HURRY_SECONDS = 0.35  # with this little audio left, take the words there are
POLL_SECONDS = 0.05
PAUSED_STREAM_SECONDS = 0.25


@dataclass(frozen=True)
class Delivery:
    """How one reply is voiced. It is fixed as the reply begins."""

    agent: Agent
    speaker: Speaker
    streamed: bool  # if not, the whole text is made first, then the whole audio
    written: bool  # it is read, and not heard


class Voicer:
    """Fills one utterance.

    Args:
        hurry: Called when the audio is running out, to `add` whatever words there are.
        on_audio: Called for each chunk of a streamed reply, with the seconds that it has queued.
    """

    def __init__(
        self,
        events: EventSink,
        voice: CallVoice,
        delivery: Delivery,
        utterance: Utterance,
        hurry: Callable[[], None],
        on_audio: Callable[[float], None],
    ) -> None:
        self._events, self._call_voice, self._delivery, self._hurry = events, voice, delivery, hurry
        self._on_audio = on_audio if delivery.streamed else None
        self.utterance = utterance
        self.voicing = Voicing(utterance, hold_back=not delivery.streamed, speed=delivery.agent.speed)
        self._clauses: asyncio.Queue[Clause | None] = asyncio.Queue()
        self._running: asyncio.Timeout | None = None

    @property
    def has_words_to_say(self) -> bool:
        """Whether any that were added have yet to be heard."""
        return self.utterance.words_played < len(self.utterance.words)

    def add(self, clauses: Iterable[Clause]) -> None:
        for clause in clauses:
            self.utterance.add_words(clause.pieces)
            self._clauses.put_nowait(clause)

    def close(self) -> None:
        """Say that no more clauses will come."""
        self._clauses.put_nowait(None)

    def stop(self) -> None:
        """Have `run` return at once."""
        if self._running and not self._running.expired():
            self._running.reschedule(0)

    async def run(self) -> bool:
        """Voice the clauses as they come, and return whether the synthesiser worked."""
        delivery, running = self._delivery, asyncio.timeout(None)
        try:
            async with running as self._running:
                # Audio is stretched a clause at a time.
                if (
                    is_streaming(delivery.speaker.synthesiser)
                    and not delivery.written
                    and delivery.agent.speed == 1
                ):
                    await self._stream_clauses()
                else:
                    while clause := await self._next_clause(lambda: self.utterance.seconds_ahead):
                        await self._voice_clause(clause)
        except Exception as error:
            if not running.expired():
                self._events.report("synthesiser", error)
            return False
        finally:
            self._running = None
        return True

    async def _stream_clauses(self) -> None:
        speaker, paced, told = self._delivery.speaker, self._delivery.streamed, self._on_audio
        on_audio = (lambda: told(0.0)) if told else None
        with self._call_voice.streaming(speaker, self.voicing, paced=paced, on_audio=on_audio) as to:
            await to.run(lambda: self._next_clause(lambda: to.seconds_ahead))

    async def _next_clause(self, seconds_ahead: Callable[[], float]) -> Clause | None:
        clause = await self._take_clause(seconds_ahead)
        return clause and pronounced(clause, self._delivery.agent.vocabulary)

    async def _take_clause(self, seconds_ahead: Callable[[], float]) -> Clause | None:
        while self._clauses.empty():
            patience = PAUSED_STREAM_SECONDS
            if self.utterance.length:
                patience = max(seconds_ahead() - HURRY_SECONDS, POLL_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    return await self._clauses.get()
            if not self.voicing.holds_back and seconds_ahead() <= HURRY_SECONDS + POLL_SECONDS:
                self._hurry()
        return await self._clauses.get()

    async def _voice_clause(self, clause: Clause) -> None:
        utterance, delivery = self.utterance, self._delivery
        while not self.voicing.holds_back and utterance.seconds_ahead > SECONDS_AHEAD:
            await asyncio.sleep(utterance.seconds_ahead - SECONDS_AHEAD + POLL_SECONDS)
        if delivery.written:  # one frame of silence starts it, and every word ends there
            self.voicing.add_ready(clause, [Speech(silence(0 if utterance.word_ends else FRAME), AGENT_RATE)])
        else:
            speech = self._call_voice.speak(delivery.speaker, clause.spoken)
            await self.voicing.synthesise(clause, speech, self._on_audio)
