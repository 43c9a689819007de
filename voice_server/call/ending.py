"""Ends a call from the agent's side, after a goodbye: when asked to, when time is up, or at a shutdown."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from voice_server.call.line import Line
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.jobs import within
from voice_server.journal import events
from voice_server.journal.sink import EventSink
from voice_server.speaking.announcements import Announcements

LAST_WORD_SECONDS = 0.3  # for a goodbye to get through the caller's buffers
FAREWELL_SECONDS = 30
TIME_UP_SECONDS = 10


class Ending:
    """The ways in which the agent hangs up. `is_at_rest` tells whether nothing more is to be said."""

    def __init__(
        self,
        events: EventSink,
        active: ActiveAgent,
        line: Line,
        announcements: Announcements,
        is_at_rest: Callable[[], bool],
    ) -> None:
        self._events, self._active, self._line = events, active, line
        self._say, self.is_at_rest = announcements.say, is_at_rest
        self._goodbye: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self.has_said_goodbye = False  # the chat model has, and the caller has not spoken since

    def hang_up(self, goodbye: str | None = None) -> None:
        """End the call when the goodbye, or else all that is still to be said, has been heard."""
        if not self._goodbye.done():
            self._goodbye.set_result(goodbye)

    async def when_asked(self) -> None:
        goodbye = await self._goodbye
        last_words = (
            self._say(goodbye, interruptible=False) if goodbye else self._events.until(self.is_at_rest)
        )
        await self._leave(last_words, FAREWELL_SECONDS, events.AGENT_HUNG_UP)

    async def after_goodbye(self, is_asking: Callable[[], bool]) -> None:
        """End the call once nothing is left to say or to answer, unless the caller speaks first."""

        def is_settled() -> bool:
            return not self.has_said_goodbye or (self.is_at_rest() and not is_asking())

        while True:
            await self._events.until(lambda: self.has_said_goodbye)
            await within(FAREWELL_SECONDS, self._events.until(is_settled))
            if self.has_said_goodbye:
                return await self._close(events.AGENT_HUNG_UP)

    async def when_time_is_up(self) -> None:
        agent, limit = (
            self._active.agent,
            self._active.settings.max_call_seconds,
        )  # a handover changes neither
        await asyncio.sleep(min(agent.max_seconds or limit, limit))
        goodbye = agent.time_up_goodbye or self._active.phrase("time_up_goodbye")
        await self._leave(self._say(goodbye, urgent=True), TIME_UP_SECONDS, events.TIME_UP)

    async def for_shutdown(self) -> None:
        goodbye = self._say(self._active.phrase("shutting_down"), urgent=True)
        await self._leave(goodbye, TIME_UP_SECONDS, events.SERVER_STOPPED)

    async def after_last_word(self, reason: str) -> None:
        await asyncio.sleep(LAST_WORD_SECONDS)
        self._line.hang_up(reason)

    async def _leave(self, last_words: Coroutine[Any, Any, None], at_most: float, reason: str) -> None:
        await within(at_most, last_words)
        await self._close(reason)

    async def _close(self, reason: str) -> None:
        self._line.set_away("leaving", True)  # so that no further reply begins
        await self.after_last_word(reason)
