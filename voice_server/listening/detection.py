"""Cleans the caller's audio, cuts it into the detector's windows, and scores each for speech."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from typing import NamedTuple

import numpy as np

from voice_server.audio.bus import BACKLOG_FRAMES, Bus
from voice_server.audio.frames import CALLER_RATE, Frame, Samples, silence
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.engines.protocols import Detection
from voice_server.engines.quick import in_time
from voice_server.errors import TimedOut
from voice_server.journal.sink import EventSink
from voice_server.listening.cleaning import Cleaner
from voice_server.listening.gate import Gate

PRE_ROLL = round(0.4 * CALLER_RATE)
REST_SECONDS = 60  # without a detector that has hung, since the caller is not heard while it is waited for


class Window(NamedTuple):
    """One row of the detector's input, with its score."""

    samples: Samples
    chance: float  # that it is speech
    origin: float  # when the stream's first sample was, on the call's clock
    late: float  # how long after its time it arrived


class SpeechDetection:
    """The caller's audio as scored windows. It holds the frames that come from when it is made."""

    def __init__(
        self, events: EventSink, active: ActiveAgent, bus: Bus, *, cancel_echo: bool, manual: bool = False
    ) -> None:
        self._events, self._active, self.gate = events, active, Gate(manual=manual)
        self._frames, self._played = bus.caller.subscribe(BACKLOG_FRAMES), bus.agent.subscribe()
        cancel_echo &= active.settings.echo_cancellation
        self.cleaner = Cleaner(cancel_echo=cancel_echo, suppress_noise=active.settings.noise_suppression)
        self._caught_up = asyncio.Event()
        self._failing, self._rests_until = False, 0.0

    async def windows(
        self,
        on_audio: Callable[[Samples], None] | None = None,
        on_read: Callable[[Frame], None] | None = None,
    ) -> AsyncIterator[Window]:
        """Yield each window, for ever.

        `on_audio` is given what is heard, before it is scored, and `on_read` each frame, after its windows.
        """
        detector, cleaner = self._active.engines.detector, self.cleaner
        detection, size = detector.open(), detector.window
        unread, received = silence(0), 0
        with self._frames, self._played:
            while True:
                frame = await self._frames.get()
                while not self._played.empty():
                    cleaner.note_played(self._played.get_nowait())
                audio = np.concatenate([unread, heard := self.gate.admit(cleaner.clean(frame), frame.at)])
                origin = frame.at - (received + self.gate.inserted) / CALLER_RATE
                received += len(frame.samples)
                if on_audio and len(heard):
                    on_audio(heard)
                whole = len(audio) // size * size
                rows, unread = audio[:whole].reshape(-1, size), audio[whole:]
                for row, chance in zip(
                    rows, await self._score(detection, rows) if whole else (), strict=True
                ):
                    yield Window(row, chance, origin, frame.late)
                if on_read:
                    on_read(frame)
                if self._frames.empty():
                    self._caught_up.set()
                else:  # a backlog must not hold up other calls
                    await asyncio.sleep(0)

    async def until_caught_up(self) -> None:
        """Return when all frames so far have been yielded. Call it just after a frame has come."""
        self._caught_up.clear()
        await self._caught_up.wait()

    async def _score(self, detection: Detection, rows: Samples) -> Sequence[float]:
        try:
            if self._events.now() >= self._rests_until:
                chances, self._failing = list(await in_time(detection.score(rows))), False
                return chances
        except Exception as error:
            if not self._failing:
                self._events.report("detector", error)
            self._failing = True
            if isinstance(error, TimedOut):
                self._rests_until = self._events.now() + REST_SECONDS
        # Loudness is a poor detector, but it keeps the call going.
        return [float(np.std(row) > 0.01) for row in rows]


class PreRoll:
    """The audio just before speech is detected. A soft first sound comes before the detector is sure."""

    def __init__(self) -> None:
        self._audio = silence(0)

    def keep(self, window: Samples) -> None:
        self._audio = np.concatenate([self._audio, window])[-PRE_ROLL:]

    def take(self) -> Samples:
        taken, self._audio = self._audio, silence(0)
        return taken
