"""Runs an agent's own `floor_policy`, and is the `OpenFloor` that it gets."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import aclosing, closing
from dataclasses import dataclass, replace

import numpy as np

from voice_server.audio.frames import FRAME_SECONDS, Samples, silence
from voice_server.audio.tempo import at_speed
from voice_server.audio.utterance import Utterance
from voice_server.call.call import Call
from voice_server.engines.protocols import Speech
from voice_server.engines.scheduler import Priority, working
from voice_server.errors import EngineError
from voice_server.journal import events
from voice_server.languages import language_of
from voice_server.speaking.speech_text import Segmenter, pronounced

from .listening.cleaning import Cleaner
from .listening.phrasing import Phrasing
from .voicing import Voicing

SECONDS_PER_LETTER = 0.065  # for words that have no audio yet
MOST_WAITING = 200
ANSWER_SECONDS = 30


@dataclass
class _Line:
    utterance: Utterance
    text: str
    speed: float
    language: str


class AuthorsFloor:
    def __init__(self, call: Call) -> None:
        self._call, self._turns, self._replies = call, 0, 0
        self._unsaid: deque[_Line] = deque()
        self._to_voice, self._to_play = asyncio.Queue[_Line](), asyncio.Queue[_Line]()

    async def run(self) -> None:
        call = self._call
        assert call.agent.floor_policy
        async with asyncio.TaskGroup() as group:
            for job in (self._voice_lines(), self._play_lines(), self._follow_journal()):
                group.create_task(job)
            try:
                await call.agent.floor_policy(self)
            except Exception as error:
                call.report("floor_policy", error)
                self.say(call.tongue.spoken.phrase("failed"), language=call.tongue.spoken.code)
            while self._unsaid:
                await asyncio.sleep(FRAME_SECONDS)
            call.control.hang_up()

    async def phrases(
        self, *, shortest: float = 1.5, longest: float = 3.0, into_english: bool = False
    ) -> AsyncIterator[str]:
        if not 0 < shortest <= longest <= 20:
            raise ValueError("shortest and longest must be seconds, in order, up to 20")
        cut = asyncio.Queue[Samples]()
        self._call.spawn(lambda: self._listen(Phrasing(shortest, longest), cut))
        while True:
            audio = await cut.get()
            while not cut.empty():  # recognition is behind, and one pass over both is cheaper
                audio = np.concatenate([audio, cut.get_nowait()])
            if text := await self._recognise(audio, into_english=into_english):
                self._turns += 1
                self._call.journal.record(events.TurnEnded(self._turns, text, "speech"))
                yield text

    def say(self, text: str, *, speed: float = 1.0, language: str = "en") -> None:
        if not 0.5 <= speed <= 2:
            raise ValueError("speed must be from 0.5 to 2")
        if len(self._unsaid) >= MOST_WAITING:
            raise ValueError(f"{MOST_WAITING} things are waiting to be said")
        self._replies += 1
        self._unsaid.append(line := _Line(Utterance(self._replies, answers=False), text, speed, language))
        self._to_voice.put_nowait(line)

    @property
    def seconds_behind(self) -> float:
        return sum(
            line.utterance.seconds_ahead if line.utterance.complete else SECONDS_PER_LETTER * len(line.text)
            for line in self._unsaid
        )

    async def ask(self, instructions: str, text: str) -> str:
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": text}]
        with closing(self._call.engines.chat_model.open()) as chat:
            async with asyncio.timeout(ANSWER_SECONDS), aclosing(chat.reply(messages)) as pieces:
                return "".join([piece async for piece in pieces]).strip()

    async def _listen(self, phrasing: Phrasing, cut: asyncio.Queue[Samples]) -> None:
        call, unread = self._call, silence(0)
        detection, size = call.engines.detector.open(), call.engines.detector.window
        cleaner = Cleaner(
            cancel_echo=call.settings.echo_cancellation, suppress_noise=call.settings.noise_suppression
        )
        with call.bus.caller.subscribe() as frames, call.bus.agent.subscribe() as played:
            while True:
                frame = await frames.get()
                while not played.empty():
                    cleaner.note_played(played.get_nowait())
                audio = np.concatenate([unread, cleaner.clean(frame)])
                windows, unread = (
                    audio[: (whole := len(audio) // size * size)].reshape(-1, size),
                    audio[whole:],
                )
                for window, chance in zip(
                    windows, await detection.score(windows) if whole else (), strict=True
                ):
                    if (phrase := phrasing.read(window, chance)) is not None:
                        cut.put_nowait(phrase)

    async def _recognise(self, audio: Samples, *, into_english: bool) -> str:
        call, recogniser = self._call, self._call.engines.recogniser
        await call.tongue.detect(audio)
        code = call.tongue.heard.code
        translates = into_english and code != "en"
        recognition = (
            recogniser.open_translation(code)
            if translates
            else recogniser.open(code, (), call.recognition_hint)
        )
        if not recognition:
            raise EngineError("This recogniser cannot translate.")
        with closing(recognition):
            recognition.feed(audio)
            try:
                async with asyncio.timeout(ANSWER_SECONDS):
                    return (await recognition.flush()).text.strip()
            except Exception as error:
                call.report("recogniser", error)
                return ""

    async def _voice_lines(self) -> None:
        while True:
            line = await self._to_voice.get()
            self._to_play.put_nowait(line)
            voicing = Voicing(line.utterance, hold_back=False)
            try:
                with working(Priority.DUE):
                    await self._voice(line, voicing)
            except Exception as error:
                self._call.report("synthesiser", error)
                voicing.abandon()
            voicing.finish()

    async def _voice(self, line: _Line, voicing: Voicing) -> None:
        call, segmenter = self._call, Segmenter(line.language)
        synthesiser = call.engines.synthesiser
        voice = call.agent.voice or synthesiser.voice_for(
            language_of(line.language).code, call.settings.voice
        )
        for clause in segmenter.feed(line.text) + segmenter.finish():
            line.utterance.add_words(clause.pieces)
            voicing.begin(clause := pronounced(clause, call.agent.vocabulary))
            held: list[Speech] = []
            async for chunk in synthesiser.speak(clause.spoken, voice):
                (voicing.add if line.speed == 1 else held.append)(chunk)
            if held:
                audio = at_speed(np.concatenate([chunk.samples for chunk in held]), held[0].rate, line.speed)
                ends = [end / line.speed for chunk in held for end in chunk.word_ends]
                voicing.add(replace(held[0], samples=audio, word_ends=ends))
            voicing.end()

    async def _play_lines(self) -> None:
        journal = self._call.journal
        while True:
            line = await self._to_play.get()
            seen = len(journal.events)
            journal.record(events.FloorChanged("agent", "floor_policy"))
            self._call.playout.play(line.utterance)
            async for event in journal.follow(seen):
                if isinstance(event, events.ReplyEnded):
                    break
            self._unsaid.popleft()
            if not self._unsaid:
                journal.record(events.FloorChanged("idle", "floor_policy"))

    async def _follow_journal(self) -> None:
        """The greeting and the goodbyes are said as in any call."""
        call = self._call
        async for event in call.journal.follow():
            if isinstance(event, events.CallConnected) and call.agent.greeting:
                self.say(call.agent.greeting, language=call.tongue.spoken.code)
            elif isinstance(event, events.SayRequested) and len(self._unsaid) < MOST_WAITING:
                self.say(event.text, language=call.tongue.spoken.code)
                if event.notice is not None:
                    call.journal.record(events.NoticeTaken(event.notice, self._replies))
