"""Decides which of the caller's audio is heard when a button starts and ends their turns."""

from collections import deque
from math import inf

import numpy as np

from voice_server.audio.frames import FRAME_SECONDS, Samples, silence
from voice_server.floor.state import EARLY_SECONDS, TAIL_SECONDS

MOST_FRAMES = round(60 / FRAME_SECONDS)  # that are kept for a press which waits for the turn before it


class Gate:
    """Puts silence in the place of audio that is not to be heard. Times are on the call's clock."""

    def __init__(self, *, manual: bool) -> None:
        self.is_pressed = False  # the button has a turn, which may be past its release
        self.inserted = 0  # samples that were let in late, after the silence that stood for them
        self._since, self._until, self._newest = inf if manual else -inf, inf, 0.0
        self._unheard: deque[tuple[float, Samples]] = deque(maxlen=MOST_FRAMES)
        self._late: list[Samples] = []

    @property
    def is_shut(self) -> bool:
        return not self.is_pressed and self._newest < self._since

    def open(self, since: float, until: float) -> None:
        """Let in the audio between these times, including what has come already."""
        self.is_pressed, self._since, self._until = True, since, until
        while self._unheard and self._unheard[0][0] < until:
            at, samples = self._unheard.popleft()
            if at >= since:
                self._late.append(samples)

    def rest(self, *, manual: bool, dropped: bool = False) -> None:
        """Go back to hearing nothing, or everything but the tail of a press that has been `dropped`."""
        after = self._newest + TAIL_SECONDS if dropped and self.is_pressed else -inf
        self.is_pressed, self._since, self._until, self._late = False, inf if manual else after, inf, []

    def admit(self, samples: Samples, at: float) -> Samples:
        """Return what is heard of the next frame, after any earlier audio that has been let in since."""
        self._newest = at
        if self._since <= at < self._until:
            self._unheard.clear()
        else:
            self._unheard.append((at, samples))
            samples = silence(len(samples))
            while not self.is_pressed and self._unheard[0][0] < at - EARLY_SECONDS:
                self._unheard.popleft()
        late, self._late = self._late, []
        self.inserted += sum(map(len, late))
        return np.concatenate([*late, samples]) if late else samples
