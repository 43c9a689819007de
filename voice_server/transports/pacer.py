"""Paces the audio that arrives on a socket, so that the call gets it in real time."""

import asyncio
from collections.abc import Callable
from math import inf

from voice_server.audio.buffer import SampleBuffer
from voice_server.audio.bus import MOST_LATE_SECONDS
from voice_server.audio.frames import CALLER_RATE, FRAME_SECONDS, Samples
from voice_server.audio.input import MID_SPEECH_SECONDS
from voice_server.call.call import Call
from voice_server.errors import BadRequest
from voice_server.token_bucket import TokenBucket

FRAME = round(CALLER_RATE * FRAME_SECONDS)
AT_ONCE_SECONDS = 0.25  # jitter and ordinary chunks pass with no delay
CATCH_UP = 1.1
MOST_SECONDS = 300
CHUNK_SECONDS = (0.005, 1.5)  # between the messages of a sender that is live
AHEAD_SECONDS = 0.5  # a sender that is further ahead of the clock is not


class AudioPacer:
    """Hands a socket's audio to the call at about the pace of speech, unless that audio is late.

    A client may send a whole file at once, and the floor judges pauses by the clock. But a live sender, whose
    audio comes as it is spoken, is owed the time for which it has stalled, and so catches up at once.

    Args:
        mid_speech_wait: How long a live sender that stops in mid-speech is waited for.
    """

    def __init__(self, call: Call, mid_speech_wait: float = MID_SPEECH_SECONDS) -> None:
        self.stalled_seconds = 0.0  # of a live sender's last stall, for whoever makes up for it to count down
        self._call, self._mid_speech_wait = call, mid_speech_wait
        self._waiting = SampleBuffer()
        self._owed = 0  # samples
        self._is_live, self._arrived_at = False, -inf
        self._arrived = asyncio.Event()

    def add(self, samples: Samples) -> None:
        """Queue audio, or raise `BadRequest` if too much is waiting."""
        if len(self._waiting) + len(samples) > MOST_SECONDS * CALLER_RATE:
            raise BadRequest(f"More than {MOST_SECONDS} s of audio is waiting to be heard.")
        if len(samples):
            self._follow_sender(len(samples))
            self._waiting.add(samples)
            self._arrived.set()

    def clear(self) -> None:
        self._waiting.clear()

    async def run(self, deliver: Callable[[Samples], None]) -> None:
        allowance = TokenBucket(CATCH_UP * CALLER_RATE, AT_ONCE_SECONDS * CALLER_RATE)
        while True:
            if not self._waiting:
                self._arrived.clear()
                await self._arrived.wait()
            elif allowance.spend(length := min(len(self._waiting), FRAME)):
                deliver(self._waiting.take(length))
            elif length <= self._owed:
                self._owed -= length
                deliver(self._waiting.take(length))
                await asyncio.sleep(0)
            else:
                await asyncio.sleep(FRAME_SECONDS / 2)

    def _follow_sender(self, length: int) -> None:
        gap, self._arrived_at = self._call.now() - self._arrived_at, self._call.now()
        self._is_live |= not self._waiting and CHUNK_SECONDS[0] < gap < CHUNK_SECONDS[1]
        if self._is_live and gap > AT_ONCE_SECONDS:
            self._owed = min(self._owed + round(gap * CALLER_RATE), MOST_LATE_SECONDS * CALLER_RATE)
            if gap > CHUNK_SECONDS[1]:
                self.stalled_seconds = min(gap, MOST_LATE_SECONDS)
        self._is_live &= len(self._waiting) + length - self._owed < AHEAD_SECONDS * CALLER_RATE
        self._call.line.wait_in_mid_speech(self._mid_speech_wait if self._is_live else 0)
