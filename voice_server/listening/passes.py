"""Runs the recogniser over the open turn, and sends what each pass has found."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace

from voice_server.conversation.active_agent import ActiveAgent
from voice_server.conversation.dictation import Dictation
from voice_server.engines.protocols import Words
from voice_server.engines.scheduler import Priority, working
from voice_server.jobs import Jobs, Slot
from voice_server.journal.events import (
    EndOfTurnJudged,
    Intent,
    InterruptionSuspected,
    Span,
    Transcript,
    TranscriptFailed,
)
from voice_server.journal.sink import EventSink
from voice_server.listening.activity import Activity, TurnSound
from voice_server.listening.cleaning import Cleaner
from voice_server.listening.end_of_turn.predictor import TurnPredictor
from voice_server.listening.interruptions import InterruptionClassifier
from voice_server.listening.recognition import DEADLINE_SECONDS, CallRecogniser
from voice_server.listening.turn_recognition import TurnRecognition
from voice_server.listening.turn_recording import TurnRecording

DRY_PARTIALS = 2  # in a row that add no word, after which the sound is taken for noise or music
GLANCE_SECONDS = 1  # after which the agent has paused anyway, and a final pass may be waiting
LAST_WORDS_SECONDS = 5


@dataclass
class OpenTurn:
    """All that is kept of the caller's turn, from its first sound until the floor ends or drops it."""

    sound: TurnSound
    classifier: InterruptionClassifier
    recognition: TurnRecognition
    recording: TurnRecording
    text: str = ""  # from the newest pass
    secret: bool = False  # some of it was said while a secret was asked for
    since_pass: int = 0  # samples
    lead: int = 0  # samples of its sound that came before it was detected
    dry_partials: int = 0
    glances: int = 0
    is_suspected: bool = False  # a glance has taken it for an interruption


class Passes:
    """One call's passes, one at a time. Each replaces the one before, which is stopped."""

    def __init__(
        self,
        events: EventSink,
        jobs: Jobs,
        active: ActiveAgent,
        dictation: Dictation,
        recogniser: CallRecogniser,
        predictor: TurnPredictor,
        activity: Activity,
        cleaner: Cleaner,
    ) -> None:
        self._events, self._active, self._dictation = events, active, dictation
        self._predictor, self._activity, self._cleaner = predictor, activity, cleaner
        self._report = recogniser.report
        self._slot, self._revising = Slot(jobs), Slot(jobs)
        self._pause: asyncio.Future[bool] | None = None  # whether the lull of a whole pass became a pause
        self._is_awaited = self._is_glancing = False
        self._final_due: int | None = None  # the revision that is to be transcribed once a glance has ended
        # A glance has paused the agent, and no turn has followed yet. An echo, or this caller's way of saying
        # "right", would do that again and again.
        self._was_misled = False

    @property
    def busy(self) -> bool:
        return self._slot.busy

    @property
    def is_awaited(self) -> bool:
        """Whether the floor waits for the pass that is running, so that no guess may replace it."""
        return self.busy and self._is_awaited

    @property
    def _in_lulls(self) -> str | None:
        return getattr(self._active.engines.recogniser, "in_lulls", None)  # a plug-in need not subclass

    def partial(self, turn: OpenTurn, revision: int, priority: Priority) -> None:
        self.cancel()
        self._is_awaited = priority is Priority.TURN
        self._slot.start(self._partial(turn, revision, priority))

    def glance(self, turn: OpenTurn, revision: int) -> None:
        """Find out whether a sound that has only just begun over the agent is a bid for the floor."""
        may_be_echo = self._was_misled and not self._cleaner.has_no_echo
        is_open = turn.classifier.began_over_agent and not turn.is_suspected
        if self._in_lulls == "flush" and is_open and not may_be_echo:
            self.cancel()
            self._is_awaited = self._is_glancing = True
            self._slot.start(self._glance(turn, revision))

    def in_lull(self, turn: OpenTurn, revision: int) -> bool:
        """Start a pass before the pause is sure, if the recogniser has one, and return whether it began."""
        if not self._in_lulls or self.is_awaited:
            return False
        self.cancel()
        if self._in_lulls == "flush":
            self._pause = asyncio.get_running_loop().create_future()
            self._slot.start(self._final(turn, revision, self._pause))
        else:
            self._slot.start(self._partial(turn, revision, Priority.TURN, stable=True))
        return True

    def end_lull(self) -> None:
        """Note that more sound has come, so that the lull's pass is only a partial, and no final is due."""
        pause, self._pause, self._final_due = self._pause, None, None
        if pause and not pause.done():
            pause.set_result(False)

    def final(self, turn: OpenTurn, revision: int) -> None:
        """Start the final pass, unless the one that began in the lull has heard all that there is."""
        self._revising.cancel()
        pause, self._pause, self._is_awaited = self._pause, None, True
        if pause and self._slot.busy:
            pause.set_result(True)
        elif self._is_glancing:  # it has a head start, so it pauses the agent for a lone "stop" sooner
            self._final_due = revision
        else:
            self._slot.start(self._final(turn, revision))

    def note_turn(self) -> None:
        """Note that a sound has proved to be the caller's turn."""
        self._was_misled = False

    def cancel(self) -> None:
        self._slot.cancel()
        self._revising.cancel()
        self._pause = self._final_due = None
        self._is_awaited = self._is_glancing = False

    async def last_words(self, turn: OpenTurn) -> str:
        self.cancel()
        try:
            async with asyncio.timeout(LAST_WORDS_SECONDS):
                words = await turn.recognition.flush()
            is_turn = await self._intent(turn, words) == "turn"
            turn.text = words.text.strip() if is_turn else ""
        except Exception as error:
            self._report(error)
        return self._shown(turn)

    async def _partial(
        self, turn: OpenTurn, revision: int, priority: Priority, *, stable: bool = False
    ) -> None:
        try:
            with working(priority):
                await turn.recognition.settle_language()
                words = await turn.recognition.partial()
                if stable:
                    self._send_stable(turn, revision, words, await self._predictor.doubt(words, turn.sound))
                    return
                intent = await self._intent(turn, words)
        except Exception as error:
            self._report(error)
            return
        turn.dry_partials = turn.dry_partials + (not words.is_behind) if words.text == turn.text else 0
        if turn.dry_partials >= DRY_PARTIALS:
            turn.dry_partials = 0
            self._activity.discount()
        turn.text = words.text
        self._events.send(Transcript(revision, self._shown(turn), False, intent))

    async def _glance(self, turn: OpenTurn, revision: int) -> None:
        try:
            with working(Priority.TURN), suppress(TimeoutError):
                async with asyncio.timeout(GLANCE_SECONDS):
                    self._judge_glance(turn, revision, await turn.recognition.flush())
        except Exception as error:
            self._report(error)
        due, self._final_due, self._is_glancing = self._final_due, None, False
        if due is not None:
            await self._final(turn, due)

    def _judge_glance(self, turn: OpenTurn, revision: int, words: Words) -> None:
        trusts_voice = self._cleaner.has_no_echo and not self._was_misled
        if self._seems_a_turn(turn, words) or (
            trusts_voice and turn.classifier.is_wordless_voice(words, self._active.language.heard)
        ):
            turn.is_suspected = self._was_misled = True
            self._events.send(InterruptionSuspected(revision))

    async def _final(self, turn: OpenTurn, revision: int, pause: asyncio.Future[bool] | None = None) -> None:
        """Make the final transcript. One begun in a lull is a stable partial unless `pause` comes true."""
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
                    self._events.send(Span("recognition", since, round(work.queued, 4)))
                    if pause and not (pause.done() and pause.result()):
                        self._send_stable(turn, revision, words, doubt)
                    if pause and not await pause:
                        return
                    intent = await self._intent(turn, words)
        except Exception as error:
            self._report(error)
            if not pause or await pause:
                self._events.send(TranscriptFailed(revision))
            return
        if recognition.is_streamed:  # first, since the floor may close the turn, which must stop this
            self._revising.start(self._revise(turn, revision))
        self._send_final(turn, revision, words, intent, doubt)

    async def _revise(self, turn: OpenTurn, revision: int) -> None:
        """Send the final transcript again whenever a stream has more to say of this pause."""
        try:
            while words := await turn.recognition.revised():
                with working(Priority.TURN):
                    doubt = await self._predictor.doubt(words, turn.sound)
                    intent = await self._intent(turn, words)
                self._send_final(turn, revision, words, intent, doubt)
        except Exception as error:
            self._report(error)

    def _send_final(self, turn: OpenTurn, revision: int, words: Words, intent: Intent, doubt: float) -> None:
        turn.text, timeout = words.text, turn.recognition.end_of_turn_timeout
        with self._events.deferred():
            # The recogniser cannot know that half a card number is not all of the answer.
            if timeout is not None and not self._dictation.is_whole:
                self._events.send(EndOfTurnJudged(revision, 0.0 if words.is_over else timeout))
            self._events.send(Transcript(revision, self._shown(turn), True, intent, round(doubt, 3)))

    def _send_stable(self, turn: OpenTurn, revision: int, words: Words, doubt: float) -> None:
        # Half a word over the agent would be misjudged, and half a secret could not be found and hidden.
        is_early = turn.classifier.began_over_agent and not turn.classifier.is_turn
        if not (is_early or turn.secret or self._dictation.has_secrets) and self._seems_a_turn(turn, words):
            self._events.send(Transcript(revision, words.text, False, "turn", round(doubt, 3), stable=True))

    def _seems_a_turn(self, turn: OpenTurn, words: Words) -> bool:
        language, has_no_echo = self._active.language.heard, self._cleaner.has_no_echo
        return turn.classifier.suspects(words, language, has_no_echo=has_no_echo)

    async def _intent(self, turn: OpenTurn, words: Words) -> Intent:
        active, has_no_echo = self._active, self._cleaner.has_no_echo
        return await turn.classifier.intent(
            words, active.language.heard, active.reader, has_no_echo=has_no_echo
        )

    def _shown(self, turn: OpenTurn) -> str:
        """Return the turn's text as it may be recorded."""
        return self._dictation.hide(turn.text) if turn.secret else self._dictation.hide_known(turn.text)
