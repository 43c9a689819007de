"""Paces the audio that arrives on a socket, so that the call gets it in real time."""

import asyncio
from collections import deque
from collections.abc import Callable

from voice_server.audio.frames import CALLER_RATE, FRAME_SECONDS, Samples
from voice_server.errors import BadRequest
from voice_server.token_bucket import TokenBucket

FRAME = round(CALLER_RATE * FRAME_SECONDS)
AT_ONCE_SECONDS = 0.25  # jitter and ordinary chunks pass with no delay
CATCH_UP = 1.1
MOST_SECONDS = 300


class AudioPacer:
    """Hands a socket's audio to the call at about the pace of speech, however fast it arrives.

    A client may send a whole file at once, and the floor judges pauses by the clock.
    """

    def __init__(self, deliver: Callable[[Samples], None]) -> None:
        self._deliver = deliver
        self._pieces: deque[Samples] = deque()
        self._waiting = 0
        self._arrived = asyncio.Event()

    def add(self, samples: Samples) -> None:
        """Queue audio, or raise `BadRequest` if too much is waiting."""
        if self._waiting + len(samples) > MOST_SECONDS * CALLER_RATE:
            raise BadRequest(f"More than {MOST_SECONDS} s of audio is waiting to be heard.")
        if len(samples):
            self._pieces.append(samples)
            self._waiting += len(samples)
            self._arrived.set()

    def clear(self) -> None:
        self._pieces.clear()
        self._waiting = 0

    async def run(self) -> None:
        allowance = TokenBucket(CATCH_UP * CALLER_RATE, AT_ONCE_SECONDS * CALLER_RATE)
        while True:
            if not self._pieces:
                self._arrived.clear()
                await self._arrived.wait()
            elif allowance.spend(min(len(self._pieces[0]), FRAME)):
                piece = self._pieces.popleft()
                if len(piece) > FRAME:
                    self._pieces.appendleft(piece[FRAME:])
                self._waiting -= len(piece[:FRAME])
                self._deliver(piece[:FRAME])
            else:
                await asyncio.sleep(FRAME_SECONDS / 2)
