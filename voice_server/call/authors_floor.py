"""Runs an agent's own `floor_policy`, on the same listening and speaking parts as any call."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from voice_server.audio.frames import Samples
from voice_server.audio.utterance import Utterance
from voice_server.call.ending import Ending
from voice_server.call.line import Line
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.engines.asking import answer_of
from voice_server.engines.streaming_synthesis import is_streaming
from voice_server.errors import NoVoice, ProviderError, TimedOut
from voice_server.jobs import Jobs
from voice_server.journal import events
from voice_server.journal.sink import EventSink
from voice_server.languages import language_of
from voice_server.listening.detection import SpeechDetection
from voice_server.listening.phrasing import Phrasing
from voice_server.listening.recognition import CallRecogniser, CannotTranslate
from voice_server.speaking.apology import add_apology
from voice_server.speaking.call_voice import CallVoice, Speaker, one_by_one
from voice_server.speaking.speech_text import Segmenter, pronounced
from voice_server.speaking.voicing import Voicing
from voice_server.tools.server_loop import ServerLoop
from voice_server.tools.threads import ToolThreads

SECONDS_PER_LETTER = 0.065  # for words that have no audio yet
MOST_WAITING = 200
ANSWER_SECONDS = 30


@dataclass
class _Saying:
    """One call of `say`."""

    utterance: Utterance
    text: str
    speed: float
    language: str


class AuthorsFloor:
    """The `OpenFloor` that a `floor_policy` is given. When the policy returns, the call ends."""

    def __init__(
        self,
        events: EventSink,
        jobs: Jobs,
        active: ActiveAgent,
        line: Line,
        recogniser: CallRecogniser,
        voice: CallVoice,
        ending: Ending,
        threads: ToolThreads,
    ) -> None:
        self._events, self._jobs, self._active, self._line = events, jobs, active, line
        self._recogniser, self._call_voice, self._ending = recogniser, voice, ending
        self._threads, self._turns, self._replies = threads, 0, 0
        self._unsaid: deque[_Saying] = deque()
        self._to_voice, self._to_play = asyncio.Queue[_Saying](), asyncio.Queue[_Saying]()

    async def run(self) -> None:
        policy = self._active.agent.floor_policy
        assert policy
        self._connect()
        self._jobs.start(self._voice_all())
        self._jobs.start(self._play_all())
        try:
            await self._threads.hook("floor_policy", partial(policy, _RelayedFloor(self)))
        except Exception as error:
            self._events.report("floor_policy", error)
            self._say_own(self._active.phrase("failed"))
        await self._events.until(lambda: not self._unsaid)
        self._ending.hang_up()

    def read(self, event: events.Event) -> None:
        """Say the greeting and the goodbyes, as in any call."""
        match event:
            case events.CallConnected() if greeting := self._active.greeting:
                self._say_own(greeting)
            case events.SayRequested(text=text, notice=notice) if len(self._unsaid) < MOST_WAITING:
                self._say_own(text)
                if notice is not None:
                    self._events.send(events.NoticeTaken(notice, self._replies))

    async def phrases(
        self, *, shortest: float = 1.5, longest: float = 3.0, into_english: bool = False
    ) -> AsyncIterator[str]:
        if not 0 < shortest <= longest <= 20:
            raise ValueError("shortest and longest must be seconds, in order, up to 20")
        cut = asyncio.Queue[Samples]()
        listening = self._jobs.start(self._listen(Phrasing(shortest, longest), cut))
        try:
            while True:
                audio = await cut.get()
                while not cut.empty():  # recognition is behind, and one pass over both is cheaper
                    audio = np.concatenate([audio, cut.get_nowait()])
                if text := await self._recognise(audio, into_english=into_english):
                    self._turns += 1
                    self._events.send(events.TurnEnded(self._turns, text, "speech"))
                    yield text
        finally:
            listening.cancel()

    def say(self, text: str, *, speed: float = 1.0, language: str = "en") -> None:
        if not 0.5 <= speed <= 2:
            raise ValueError("speed must be from 0.5 to 2")
        if len(self._unsaid) >= MOST_WAITING:
            raise ValueError(f"{MOST_WAITING} things are waiting to be said")
        self._replies += 1
        self._unsaid.append(saying := _Saying(Utterance(self._replies, answers=False), text, speed, language))
        self._to_voice.put_nowait(saying)

    @property
    def seconds_behind(self) -> float:
        return sum(
            each.utterance.seconds_ahead if each.utterance.complete else SECONDS_PER_LETTER * len(each.text)
            for each in self._unsaid
        )

    async def ask(self, instructions: str, text: str) -> str:
        model, settings = self._active.engines.chat_model, self._active.settings
        return await answer_of(model, settings, instructions, text, seconds=ANSWER_SECONDS)

    def _say_own(self, text: str) -> None:
        self.say(text, language=self._active.language.spoken.code)

    async def _listen(self, phrasing: Phrasing, cut: asyncio.Queue[Samples]) -> None:
        detection = SpeechDetection(self._events, self._active, self._line.bus, cancel_echo=True)
        async for window in detection.windows():
            if (phrase := phrasing.read(window.samples, window.chance)) is not None:
                cut.put_nowait(phrase)

    async def _recognise(self, audio: Samples, *, into_english: bool) -> str:
        try:
            return await self._recogniser.transcribe(audio, into_english=into_english)
        except CannotTranslate:
            raise
        except Exception as error:
            self._recogniser.report(error)
            return ""

    async def _voice_all(self) -> None:
        while True:
            self._to_play.put_nowait(saying := await self._to_voice.get())
            voicing = Voicing(saying.utterance, speed=saying.speed)
            try:
                await self._voice(saying, voicing)
            except Exception as error:
                self._events.report("synthesiser", error)
                voicing.abandon()
                if isinstance(error, ProviderError | TimedOut):
                    add_apology(voicing, self._active, self._active.language.voice)
            voicing.finish()

    async def _voice(self, saying: _Saying, voicing: Voicing) -> None:
        voice, speaker = self._call_voice, self._speaker_of(saying.language)
        voice.keep(speaker)
        segmenter, vocabulary = Segmenter(saying.language), self._active.agent.vocabulary
        clauses = [pronounced(each, vocabulary) for each in segmenter.feed(saying.text) + segmenter.finish()]
        if is_streaming(speaker.synthesiser) and saying.speed == 1:
            saying.utterance.add_words(piece for clause in clauses for piece in clause.pieces)
            with voice.streaming(speaker, voicing, paced=False) as streamed:
                await streamed.run(one_by_one(clauses))
        else:
            for clause in clauses:
                saying.utterance.add_words(clause.pieces)
                await voicing.synthesise(clause, voice.speak(speaker, clause.spoken))

    def _speaker_of(self, language: str) -> Speaker:
        active, code = self._active, language_of(language).code
        synthesiser = active.engines.synthesiser
        return Speaker(
            synthesiser, active.agent.voice or synthesiser.voice_for(code, active.settings.voice), code
        )

    def _connect(self) -> None:
        """Open connections for the languages that are likely to be said: the call's, and `say`'s default."""
        if is_streaming(self._active.engines.synthesiser):
            for language in (self._active.language.spoken.code, "en"):
                with suppress(NoVoice):
                    self._call_voice.keep(self._speaker_of(language))

    async def _play_all(self) -> None:
        playout = self._line.playout
        while True:
            saying = await self._to_play.get()
            self._events.send(events.FloorChanged("agent", "floor_policy"))
            playout.play(saying.utterance)
            await self._events.until(lambda: not playout.busy)
            self._unsaid.popleft()
            if not self._unsaid:
                self._events.send(events.FloorChanged("idle", "floor_policy"))


class _RelayedFloor:
    """The `OpenFloor` as the policy gets it, for use from the thread in which hooks run."""

    def __init__(self, floor: AuthorsFloor) -> None:
        self._floor, self._loop = floor, ServerLoop()

    async def phrases(
        self, *, shortest: float = 1.5, longest: float = 3.0, into_english: bool = False
    ) -> AsyncIterator[str]:
        phrases = self._floor.phrases(shortest=shortest, longest=longest, into_english=into_english)

        async def next_phrase() -> str:
            return await anext(phrases)

        while True:  # the loop closes the generator once it has been let go of
            yield await self._loop.run(next_phrase())

    def say(self, text: str, *, speed: float = 1.0, language: str = "en") -> None:
        self._loop.call(partial(self._floor.say, text, speed=speed, language=language))

    @property
    def seconds_behind(self) -> float:
        return self._loop.call(lambda: self._floor.seconds_behind)

    async def ask(self, instructions: str, text: str) -> str:
        return await self._loop.run(self._floor.ask(instructions, text))
