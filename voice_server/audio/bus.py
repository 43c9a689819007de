"""Delivers a call's frames to subscribers. A slow subscriber loses its own frames and delays nobody."""

import asyncio
from typing import Self

from voice_server.audio.frames import Frame

QUEUED_FRAMES = 250
MOST_LATE_SECONDS = 30  # of the caller's audio that may come at once, after a stall
BACKLOG_FRAMES = 100 * MOST_LATE_SECONDS


class Subscription(asyncio.Queue[Frame]):
    """A bounded queue of a channel's frames. As a context manager, it unsubscribes at the end."""

    def __init__(self, subscriptions: list["Subscription"], frames: int) -> None:
        super().__init__(frames)
        self._subscriptions = subscriptions
        subscriptions.append(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._subscriptions.remove(self)


class Channel:
    """The audio of one side of a call."""

    def __init__(self) -> None:
        self._subscriptions: list[Subscription] = []

    def publish(self, frame: Frame) -> None:
        """Queue the frame for each subscriber. A full queue loses its oldest."""
        for queue in self._subscriptions:
            if queue.full():
                queue.get_nowait()
            queue.put_nowait(frame)

    def subscribe(self, frames: int = QUEUED_FRAMES) -> Subscription:
        return Subscription(self._subscriptions, frames)


class Bus:
    """The audio of both sides of a call."""

    def __init__(self) -> None:
        self.caller = Channel()
        self.agent = Channel()
        self.is_mid_speech = False  # the caller's newest audio ends in speech, as their listener has found
