"""Turns the caller's audio into speech events, and keeps the open turn's transcripts coming."""

from collections.abc import Callable

import numpy as np

from voice_server.audio.bus import Bus
from voice_server.audio.frames import CALLER_RATE, Frame, Samples, silence
from voice_server.audio.playout import Playout
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.conversation.dictation import STAND_IN, Dictation
from voice_server.conversation.history import History
from voice_server.floor.policy import Policy
from voice_server.jobs import Jobs
from voice_server.journal.events import AudioDelayed, BreathHeard, SpeechPaused, SpeechStarted
from voice_server.journal.sink import EventSink
from voice_server.listening.activity import Activity, TurnSound
from voice_server.listening.breaths import Breaths
from voice_server.listening.detection import PreRoll, SpeechDetection, Window
from voice_server.listening.end_of_turn.predictor import TurnPredictor
from voice_server.listening.interruptions import InterruptionClassifier
from voice_server.listening.pass_timing import PassTiming
from voice_server.listening.passes import OpenTurn, Passes
from voice_server.listening.recognition import CallRecogniser
from voice_server.listening.turn_recognition import TurnRecognition
from voice_server.listening.turn_recording import TurnRecording
from voice_server.turn_audio import TurnAudio

AudioTap = Callable[[Samples], None]


class Listener:
    """Sends `speech_started`, `speech_paused` and `breath_heard`, and starts the passes of the recogniser.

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
        self._bus, self._playout, self._policy = bus, playout, policy
        self.detection = SpeechDetection(events, active, bus, cancel_echo=policy.duplex, manual=policy.manual)
        self._gate = self.detection.gate
        self._recogniser = recogniser
        self._predictor = TurnPredictor(events, active, dictation, history, playout)
        self._activity, self._pre_roll, self._breaths = Activity(), PreRoll(), Breaths()
        self._passes = Passes(
            events,
            jobs,
            active,
            dictation,
            recogniser,
            self._predictor,
            self._activity,
            self.detection.cleaner,
        )
        self._timing = PassTiming(events, active, playout, self._passes)
        self._revision = self._position = 0  # the position is in samples
        self._ended: TurnRecording | None = None  # of the newest turn, if that was spoken
        self._turn: OpenTurn | None = None
        self._caller_db: float | None = None  # how loud this caller's turns have been
        self._is_delayed = False  # as the floor was last told

    @property
    def turn_audio(self) -> TurnAudio | None:
        """The sound of the turn that has just ended, unless it was typed or holds a secret."""
        return self._ended.audio() if self._ended else None

    async def run(self, on_audio: AudioTap | None = None, on_speech: AudioTap | None = None) -> None:
        """Listen until cancelled. `on_audio` is given all of the audio, and `on_speech` that of turns."""
        async for window in self.detection.windows(on_audio, self._follow_line):
            with self._events.deferred():  # the floor may close the turn, and this window belongs to it
                for speech in self._read(window):
                    if on_speech:
                        on_speech(speech)

    def transcribe(self, revision: int) -> None:
        """Start the final pass over the open turn, in place of any other."""
        if self._turn:
            self._passes.final(self._turn, revision)

    def follow(self, policy: Policy) -> None:
        """Take up another policy. A turn that is open is heard to its end."""
        was_manual, self._policy = self._policy.manual, policy
        if policy.manual != was_manual and not (self._turn or self._gate.is_pressed):
            self._gate.rest(manual=policy.manual)

    def listen(self, since: float, until: float) -> None:
        """Hear the caller only between these times, and take all their words for a turn."""
        self._gate.open(since, until)
        if self._turn:
            self._turn.classifier.take_as_meant()

    def end_turn(self, text: str, *, spoken: bool) -> None:
        """Keep the sound of the turn that ends with these words, and close it if it is the open one."""
        self._ended = self._turn.recording if spoken and self._turn else None
        if self._ended and STAND_IN.search(text):
            self._ended.is_secret = True
        if spoken:
            self.close_turn(dropped=False)

    def reopen_turn(self) -> None:
        if self._turn and self._ended:
            self._turn.recording.go_on_from(self._ended)

    def close_turn(self, *, dropped: bool) -> None:
        """Forget the open turn. Speech that is still going on opens the next, unless a button rules it."""
        self._passes.cancel()
        if self._policy.manual or self._gate.is_pressed:
            self._activity.stop()
            self._gate.rest(manual=self._policy.manual, dropped=dropped)
        if not (turn := self._turn):
            return
        if turn.classifier.is_turn:
            self._passes.note_turn()
            peak, usual = turn.sound.peak_db, self._caller_db
            self._caller_db = peak if usual is None else min(peak, usual + 3)
        self._turn = None
        if self._activity.speaking:
            self._turn = self._open_turn(turn.sound.stretch_since, self._position, after=turn.recognition)
        turn.recognition.close()

    async def last_words(self) -> str:
        """Return the words of the turn that was open when the call ended."""
        if not (turn := self._turn) or not turn.recognition.seconds:
            return ""
        return await self._passes.last_words(turn)

    def close(self) -> None:
        if self._turn:
            self._turn.recognition.close()

    def _open_turn(self, since: float, start: int, after: TurnRecognition | None = None) -> OpenTurn:
        sound, playout = TurnSound(since, self._breaths.faintest), self._playout
        classifier = InterruptionClassifier(sound, playout, self._caller_db, duplex=self._policy.duplex)
        if is_pressed := self._gate.is_pressed:
            classifier.take_as_meant()
        recognition = self._recogniser.open_turn(over_agent=playout.speaking and not is_pressed, after=after)
        return OpenTurn(sound, classifier, recognition, TurnRecording(start))

    def _follow_line(self, frame: Frame) -> None:
        """Tell the floor if a pause cannot be timed by the clock, because what follows it has not come."""
        self._bus.is_mid_speech = self._activity.is_mid_speech
        is_delayed = frame.is_delayed and self._turn is not None and not self._activity.speaking
        if is_delayed != self._is_delayed:
            self._is_delayed = is_delayed
            self._events.send(AudioDelayed(is_delayed))

    def _read(self, window: Window) -> list[Samples]:
        """Follow one window, and return the audio that it adds to the open turn."""
        if self._gate.is_shut:  # it may have been on its way when the gate shut
            window = window._replace(samples=silence(len(window.samples)), chance=0.0)
        self._recogniser.hear(window.samples)
        change, speech = self._activity.read(window.samples, window.chance), []
        since = round(window.origin + change.since / CALLER_RATE, 4) if change else 0.0
        if change and change.speaking:
            speech.append(self._pre_roll.take())
            self._speech_started(since, change.lead, speech[0])
        self._position += len(window.samples)
        if self._activity.speaking or change:
            speech.append(window.samples)
        else:
            self._pre_roll.keep(window.samples)
            self._follow_silence(self._turn)
        if turn := self._turn:
            turn.sound.add(window.samples, window.chance, self._activity.level)
            turn.recording.add(window.samples, is_speech=self._activity.speaking)
            turn.recording.is_secret |= self._dictation.secret
            if speech:
                self._feed(turn, speech)
            if change and not change.speaking:
                self._speech_paused(turn, since, window.late)
        return speech

    def _speech_started(self, since: float, lead: int, pre_roll: Samples) -> None:
        self._revision += 1
        self._predictor.speech_started(since)
        if not (turn := self._turn):
            turn = self._turn = self._open_turn(since, self._position - len(pre_roll))
            turn.recording.add(pre_roll, is_speech=False)
        turn.sound.resume(since)
        turn.dry_partials = 0
        if self._playout.speaking:
            turn.since_pass, turn.lead = 0, lead
        self._events.send(SpeechStarted(self._revision, since))

    def _speech_paused(self, turn: OpenTurn, since: float, late: float) -> None:
        turn.sound.pause(since)
        self._breaths.begin_pause(self._activity.level)
        if turn.classifier.is_turn or not turn.classifier.began_over_agent:
            self._predictor.turn_paused(since)
        self._events.send(SpeechPaused(self._revision, since, round(late, 4)))

    def _feed(self, turn: OpenTurn, speech: list[Samples]) -> None:
        turn.recognition.feed(np.concatenate(speech))
        turn.secret |= self._dictation.secret
        turn.since_pass += len(speech[-1])
        if self._policy.works_early and self._activity.speaking:
            self._timing.follow(turn, self._revision, in_lull=self._activity.in_lull)

    def _follow_silence(self, turn: OpenTurn | None) -> None:
        if not turn:
            self._breaths.note_ambient(self._activity.level)
        elif self._policy.breath_wait and self._breaths.hears(self._activity.level, self._events.now()):
            self._events.send(BreathHeard(self._revision))
