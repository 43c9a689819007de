"""Turns the caller's frames into speech events, and passes the speech on to be transcribed."""

import numpy as np

from voice_server.audio.frames import CALLER_RATE, Frame, Samples, silence
from voice_server.call.call import Call
from voice_server.journal.events import SpeechPaused, SpeechStarted

from ..audio_models.upstream import Upstream
from .activity import Activity
from .cleaning import Cleaner
from .judge import Judge
from .run_up import RunUp
from .transcriber import Transcriber


class Listener:
    def __init__(
        self, call: Call, transcriber: Transcriber, judge: Judge, cleaner: Cleaner, upstream: Upstream | None
    ) -> None:
        self._upstream = upstream
        self._call, self._transcriber, self._judge, self._cleaner = call, transcriber, judge, cleaner
        self._detection = call.engines.detector.open()
        self._activity = Activity()
        self._revision = 0
        self._received = 0  # samples
        self._unread = silence(0)
        self._run_up = RunUp()
        self._failing = False

    async def run(self) -> None:
        with self._call.bus.caller.subscribe() as frames, self._call.bus.agent.subscribe() as played:
            while True:
                frame = await frames.get()
                while not played.empty():
                    self._cleaner.note_played(played.get_nowait())
                await self._hear(frame)

    async def _hear(self, frame: Frame) -> None:
        origin = frame.at - self._received / CALLER_RATE  # sample zero, on the call's clock
        self._received += len(frame.samples)
        audio = np.concatenate([self._unread, cleaned := self._cleaner.clean(frame)])
        if self._upstream:
            self._upstream.hear(cleaned)
        size = self._call.engines.detector.window
        whole = len(audio) // size * size
        windows, self._unread = audio[:whole].reshape(-1, size), audio[whole:]
        if whole:
            for window, chance in zip(windows, await self._score(windows), strict=True):
                self._read(window, chance, origin, frame.late)

    async def _score(self, windows: Samples) -> list[float]:
        try:
            chances, self._failing = list(await self._detection.score(windows)), False
        except Exception as error:
            if not self._failing:
                self._call.report("detector", error)
            # Loudness is a poor detector, but it keeps the call going.
            chances, self._failing = [float(np.std(window) > 0.01) for window in windows], True
        return chances

    def _read(self, window: Samples, chance: float, origin: float, late: float) -> None:
        if self._transcriber.has_run_dry():
            self._activity.discount()
        change = self._activity.read(window, chance)
        since = round(origin + change.since / CALLER_RATE, 4) if change else 0.0
        if change and change.speaking:
            self._revision += 1
            self._call.journal.record(SpeechStarted(self._revision, since))
            self._judge.speech_started(since)
            self._transcriber.resume(self._revision, run_up := self._run_up.take())
            self._send_up(run_up)
        self._judge.add(window, chance)
        if self._activity.speaking or change:
            self._transcriber.feed(window)
            self._send_up(window)
        else:
            self._run_up.keep(window)
        if change and not change.speaking:
            self._judge.speech_paused(since)
            self._transcriber.pause()
            self._call.journal.record(SpeechPaused(self._revision, since, round(late, 4)))

    def _send_up(self, speech: Samples) -> None:
        if self._upstream:
            self._upstream.hear_speech(speech)
