"""Has fixed words said, for code that must wait until they have been."""

import asyncio
from collections.abc import Callable, Iterator

from voice_server.conversation.dictation import Dictation
from voice_server.floor.state import Floor
from voice_server.journal.events import Event, NoticeTaken, ReplyEnded, SayRequested
from voice_server.journal.sink import EventSink


class Announcements:
    """Prompts, goodbyes and the like. `numbers` gives each a number that no other notice of the call has."""

    def __init__(
        self, events: EventSink, dictation: Dictation, numbers: Iterator[int], floor: Callable[[], Floor]
    ) -> None:
        self._floor = floor
        self._events, self._dictation, self._numbers = events, dictation, numbers
        self._by_notice: dict[int, asyncio.Event] = {}
        self._by_reply: dict[int, asyncio.Event] = {}

    async def say(self, text: str | None, *, interruptible: bool = True, urgent: bool = False) -> None:
        """Queue the words, if any, and return when they have been heard or cut off."""
        if text:
            while self._floor().is_full:  # it would drop the words
                await self._events.until(lambda: not self._floor().is_full)
            ended = self._by_notice[number := next(self._numbers)] = asyncio.Event()
            self._events.send(
                SayRequested(self._dictation.scrub(text), interruptible, urgent, number, queued=True)
            )
            await ended.wait()

    def read(self, event: Event) -> None:
        match event:
            case NoticeTaken(notice=number, reply=reply) if number in self._by_notice:
                self._by_reply[reply] = self._by_notice.pop(number)
            case ReplyEnded(reply=reply) if reply in self._by_reply:
                self._by_reply.pop(reply).set()
