"""The dispatcher, as the parts of a call see it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from voice_server.journal.events import Event


class EventSink(Protocol):
    """Where a part sends its events, and reads the call's clock. Use it only on the server's event loop."""

    def now(self) -> float:
        """Return the seconds since the call began."""

    @property
    def ended(self) -> bool: ...

    def send(self, event: Event) -> None:
        """Apply the event before returning or, if another is being applied, straight after that one.

        Other parts may be called before this returns, so send when your own state is consistent.
        """

    def deferred(self) -> AbstractContextManager[None]:
        """Hold back the events that are sent within a block until it ends. The block must not await."""

    def report(self, source: str, error: BaseException) -> None:
        """Log an exception, and send an `error` event that says only what a caller may know of it."""

    def end(self, reason: str) -> None:
        """End the call, unless it has ended."""

    async def until(self, condition: Callable[[], bool]) -> None:
        """Return when `condition` holds. It is checked at once, and again after events have been applied."""
