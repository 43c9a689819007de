"""The time by which a chat model must next say something."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from voice_server.errors import TimedOut

LEAST_SHARE = 0.5  # of its patience, that a model gets however long the steps before it have taken


class ReplyDeadline:
    """One deadline for all the tries of a reply, so that a second try does not double the silence.

    Args:
        patience: The seconds of silence that are allowed, or None for any.
        since: When the reply was begun, on the event loop's clock.
    """

    def __init__(self, patience: float | None, since: float) -> None:
        self._patience, self._clock = patience or math.inf, asyncio.get_running_loop().time
        self._due = max(since + self._patience, self._clock() + LEAST_SHARE * self._patience)
        self._timeout: asyncio.Timeout | None = None

    @property
    def seconds_left(self) -> float:
        return self._due - self._clock()

    def put_off(self) -> None:
        self._move(self._clock() + self._patience)

    def lift(self) -> None:
        """Wait without a limit, until it is put off."""
        self._move(math.inf)

    @asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        """Raise `TimedOut` if the deadline passes within the block."""
        timeout = asyncio.timeout(None)
        try:
            async with timeout as self._timeout:
                self._move(self._due)
                yield
        except TimeoutError:
            if not timeout.expired():
                raise
            raise TimedOut(f"It said nothing for {self._patience:g} s (the llm_timeout setting).") from None
        finally:
            self._timeout = None

    def _move(self, due: float) -> None:
        self._due = due
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(due if due < math.inf else None)
