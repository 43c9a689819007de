"""Turns the caller's audio into speech events, and keeps the open turn's transcripts coming."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace

from voice_server.audio.bus import Bus
from voice_server.audio.frames import CALLER_RATE, Samples
from voice_server.audio.playout import Playout
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.conversation.dictation import Dictation
from voice_server.conversation.history import History
from voice_server.engines.protocols import Words
from voice_server.engines.scheduler import Priority, working
from voice_server.floor.policy import Policy
from voice_server.jobs import Jobs, Slot
from voice_server.journal.events import (
    Intent,
    Shed,
    Span,
    SpeechPaused,
    SpeechStarted,
    Transcript,
    TranscriptFailed,
)
from voice_server.journal.sink import EventSink
from voice_server.listening.activity import Activity, TurnSound
from voice_server.listening.detection import PreRoll, SpeechDetection, Window
from voice_server.listening.interruptions import InterruptionClassifier
from voice_server.listening.predictor import TurnPredictor
from voice_server.listening.recognition import DEADLINE_SECONDS, CallRecogniser, TurnRecognition

PARTIAL_EVERY = round(1.2 * CALLER_RATE)
PARTIAL_EVERY_OVER_AGENT = round(0.7 * CALLER_RATE)
DRY_PARTIALS = 2  # in a row that add no word, after which the sound is taken for noise or music
LAST_WORDS_SECONDS = 5

AudioTap = Callable[[Samples], None]


@dataclass
class _OpenTurn:
    """All that is kept of the caller's turn, from its first sound until the floor ends or drops it."""

    sound: TurnSound
    classifier: InterruptionClassifier
    recognition: TurnRecognition
    text: str = ""  # from the newest pass
    secret: bool = False  # some of it was said while a secret was asked for
    since_pass: int = 0  # samples
    dry_partials: int = 0


class Listener:
    """Sends `speech_started`, `speech_paused` and `transcript` events.

    It makes partial transcripts by itself, and a final one when the floor asks.
    """

    def __init__(
        self,
        events: EventSink,
        jobs: Jobs,
        active: ActiveAgent,
        dictation: Dictation,
        history: History,
        recogniser: CallRecogniser,
        bus: Bus,
        playout: Playout,
        policy: Policy,
    ) -> None:
        self._events, self._active, self._dictation = events, active, dictation
        self._playout, self._policy = playout, policy
        self.detection = SpeechDetection(events, active, bus, cancel_echo=policy.duplex)
        self._recogniser = recogniser
        self._predictor = TurnPredictor(events, active, dictation, history, playout)
        self._activity, self._pre_roll, self._pass = Activity(), PreRoll(), Slot(jobs)
        self._revision = 0
        self._turn: _OpenTurn | None = None
        self._caller_db: float | None = None  # how loud this caller's turns have been

    async def run(self, on_audio: AudioTap | None = None, on_speech: AudioTap | None = None) -> None:
        """Listen until cancelled. `on_audio` is given all of the audio, and `on_speech` that of turns."""
        async for window in self.detection.windows(on_audio):
            with self._events.deferred():  # the floor may close the turn, and this window belongs to it
                for speech in self._read(window):
                    if on_speech:
                        on_speech(speech)

    def transcribe(self, revision: int) -> None:
        """Start the final pass over the open turn, in place of any other."""
        if self._turn:
            self._pass.start(self._final(self._turn, revision))

    def close_turn(self) -> None:
        """Forget the open turn. Speech that is still going on opens the next."""
        self._pass.cancel()
        if not (turn := self._turn):
            return
        if turn.classifier.is_turn:
            peak, usual = turn.sound.peak_db, self._caller_db
            self._caller_db = peak if usual is None else min(peak, usual + 3)
        self._turn = self._open_turn(turn.sound.stretch_since) if self._activity.speaking else None
        turn.recognition.close()

    async def last_words(self) -> str:
        """Return the words of the turn that was open when the call ended."""
        if not (turn := self._turn) or not turn.recognition.seconds:
            return ""
        try:
            async with asyncio.timeout(LAST_WORDS_SECONDS):
                words = await turn.recognition.flush()
            is_turn = await self._intent(turn, words) == "turn"
            turn.text = words.text.strip() if is_turn else ""
        except Exception as error:
            self._events.report("recogniser", error)
        return self._shown(turn)

    def close(self) -> None:
        if self._turn:
            self._turn.recognition.close()

    def _open_turn(self, since: float) -> _OpenTurn:
        sound, playout = TurnSound(since), self._playout
        classifier = InterruptionClassifier(sound, playout, self._caller_db, duplex=self._policy.duplex)
        return _OpenTurn(sound, classifier, TurnRecognition(self._recogniser, over_agent=playout.speaking))

    def _read(self, window: Window) -> list[Samples]:
        """Follow one window, and return the audio that it adds to the open turn."""
        change, speech = self._activity.read(window.samples, window.chance), []
        since = round(window.origin + change.since / CALLER_RATE, 4) if change else 0.0
        if change and change.speaking:
            self._speech_started(since)
            speech.append(self._pre_roll.take())
        if self._activity.speaking or change:
            speech.append(window.samples)
        else:
            self._pre_roll.keep(window.samples)
        if turn := self._turn:
            turn.sound.add(window.samples, window.chance)
            if speech:
                self._feed(turn, speech)
            if change and not change.speaking:
                self._speech_paused(turn, since, window.late)
        return speech

    def _speech_started(self, since: float) -> None:
        self._revision += 1
        self._predictor.speech_started(since)
        turn = self._turn = self._turn or self._open_turn(since)
        turn.sound.resume(since)
        turn.since_pass = turn.dry_partials = 0
        self._events.send(SpeechStarted(self._revision, since))

    def _speech_paused(self, turn: _OpenTurn, since: float, late: float) -> None:
        turn.sound.pause(since)
        if turn.classifier.is_turn or not turn.classifier.began_over_agent:
            self._predictor.turn_paused(since)
        self._events.send(SpeechPaused(self._revision, since, round(late, 4)))

    def _feed(self, turn: _OpenTurn, speech: list[Samples]) -> None:
        for samples in speech:
            turn.recognition.feed(samples)
        turn.secret |= self._dictation.secret
        turn.since_pass += len(speech[-1])
        engines, over_agent = self._active.engines, self._playout.speaking
        is_due = turn.since_pass >= (PARTIAL_EVERY_OVER_AGENT if over_agent else PARTIAL_EVERY)
        is_wanted = self._policy.works_early and (engines.recogniser.cheap_partials or over_agent)
        if is_due and is_wanted and not self._pass.busy:
            turn.since_pass = 0
            # Over the agent, a partial is what lets the caller in.
            if engines.scheduler.load.sheds_partials and not over_agent:
                self._events.send(Shed("partial"))
            else:
                self._pass.start(self._partial(turn, self._revision))

    async def _partial(self, turn: _OpenTurn, revision: int) -> None:
        try:
            with working(Priority.TURN if self._playout.speaking else Priority.AHEAD):
                await turn.recognition.settle_language()
                words = await turn.recognition.partial()
                intent = await self._intent(turn, words)
        except Exception as error:
            self._events.report("recogniser", error)
            return
        turn.dry_partials = turn.dry_partials + 1 if words.text == turn.text else 0
        if turn.dry_partials >= DRY_PARTIALS:
            turn.dry_partials = 0
            self._activity.discount()
        turn.text = words.text
        self._events.send(Transcript(revision, self._shown(turn), False, intent))

    async def _final(self, turn: _OpenTurn, revision: int) -> None:
        since, recognition = self._events.now(), turn.recognition
        try:
            with working(Priority.TURN) as work:
                async with asyncio.timeout(DEADLINE_SECONDS + recognition.seconds):
                    await recognition.settle_language()
                    words, end = await asyncio.gather(
                        recognition.flush(), self._predictor.detect_end(turn.sound)
                    )
                    words = replace(words, text=words.text.strip())
                    doubt = await self._predictor.doubt(words, turn.sound, end)
                    intent = await self._intent(turn, words)
        except Exception as error:
            self._events.report("recogniser", error)
            self._events.send(TranscriptFailed(revision))
            return
        turn.text = words.text
        self._events.send(Span("recognition", since, round(work.queued, 4)))
        self._events.send(Transcript(revision, self._shown(turn), True, intent, round(doubt, 3)))

    async def _intent(self, turn: _OpenTurn, words: Words) -> Intent:
        active, has_no_echo = self._active, self.detection.cleaner.has_no_echo
        return await turn.classifier.intent(
            words, active.language.heard, active.reader, has_no_echo=has_no_echo
        )

    def _shown(self, turn: _OpenTurn) -> str:
        """Return the turn's text as it may be recorded."""
        return self._dictation.hide(turn.text) if turn.secret else self._dictation.hide_known(turn.text)
