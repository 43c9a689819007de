"""A request that can be given to one worker after another, until one takes it."""

from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.types import Message, Receive, Send


class Exchange:
    """The ASGI channels of a request. It repeats the body for each attempt, and holds back a refusal."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self._received: list[Message] = []
        self._unread: list[Message] = []
        self._held_back: Collection[int] = ()
        self.refusal: Headers | None = None  # of this attempt
        self.is_answered = False

    def begin_attempt(self, held_back: Collection[int] = ()) -> None:
        """Start from the beginning. A response with one of the statuses `held_back` is not sent."""
        self._unread, self._held_back, self.refusal = list(self._received), held_back, None

    async def receive(self) -> Message:
        if self._unread:
            return self._unread.pop(0)
        message = await self._receive()
        if not self.is_answered:
            self._received.append(message)
        return message

    async def send(self, message: Message) -> None:
        if message.get("status") in self._held_back:
            self.refusal = Headers(raw=list(message.get("headers", ())))
        if self.refusal is None:
            self.is_answered = True
            await self._send(message)
