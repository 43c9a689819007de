"""Hands a call's frames to whoever listens. A slow listener loses its own frames and delays nobody."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from voice_server.audio.frames import Frame


class Channel:
    def __init__(self) -> None:
        self._queues: list[asyncio.Queue[Frame]] = []

    def publish(self, frame: Frame) -> None:
        for queue in self._queues:
            if queue.full():
                queue.get_nowait()
            queue.put_nowait(frame)

    @contextmanager
    def subscribe(self, frames: int = 250) -> Iterator[asyncio.Queue[Frame]]:
        queue: asyncio.Queue[Frame] = asyncio.Queue(frames)
        self._queues.append(queue)
        try:
            yield queue
        finally:
            self._queues.remove(queue)


class Bus:
    def __init__(self) -> None:
        self.caller = Channel()
        self.agent = Channel()
