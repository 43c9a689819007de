"""What an author can know of a call and do to it, on any transport."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from voice_server.errors import VoiceServerError

if TYPE_CHECKING:
    from voice_server.agent import Agent

T = TypeVar("T")


class CallError(VoiceServerError):
    """The call cannot do what was asked. The message says why."""


class NotAnswered(CallError):
    """A call was placed, and nobody took it."""


class CallControl(Protocol):
    """`ctx.call`, in tools and hooks. Their deadlines stand still while one of these is awaited."""

    @property
    def transport(self) -> str:
        """webrtc, twilio, sip, realtime or live."""

    @property
    def from_number(self) -> str | None:
        """Who placed the call, as the phone network gave it. That can be forged."""

    @property
    def to_number(self) -> str | None: ...

    @property
    def outbound(self) -> bool:
        """Whether the agent placed the call."""

    @property
    def keys(self) -> str:
        """Every key that has been pressed in this call."""

    async def collect_digits(
        self,
        prompt: str | None = None,
        *,
        length: int | None = None,
        timeout: float = 10,
        secret: bool = False,
    ) -> str | None:
        """Keys up to `#`, `length` of them, or `timeout` seconds without one. None if there were none."""

    async def send_keys(self, keys: str) -> None:
        """Presses keys at the other end. A comma waits half a second."""

    async def transfer(self, to: str, announcement: str | None = None) -> None:
        """Hands the call to a number or a sip: address, which ends it for the agent."""

    async def hand_over(self, agent: "Agent") -> None:
        """The other agent goes on, with the history and the state so far. It opens with its greeting."""

    async def put_through(
        self, to: str, summary: str | None = None, *, announcement: str | None = None, timeout: float = 25
    ) -> bool:
        """Rings a person, tells them the summary, and joins the two. False if they do not take the call."""

    def vouch_for_caller(self) -> None:
        """Says that a phone caller has shown that the number is theirs, so they may hear earlier results."""

    def hang_up(self, goodbye: str | None = None) -> None:
        """Returns at once. The call ends when the goodbye, or else all that is still to be said, is heard."""


class Relay(Protocol):
    def post(self, job: Callable[[], None]) -> None: ...
    async def wait(self, job: Callable[[], Coroutine[Any, Any, T]]) -> T: ...
    def hold_keys(self) -> None:
        """Until the hook or tool ends, keys that are typed ahead wait for its next prompt."""

    def note_leaving(self) -> None:
        """The task's result would come too late to be of use."""


class RelayedControl:
    """A call's control, for code that has a deadline, and perhaps a thread, of its own."""

    def __init__(self, control: CallControl, relay: Relay) -> None:
        self._control, self._relay = control, relay
        self.transport, self.outbound = control.transport, control.outbound
        self.from_number, self.to_number = control.from_number, control.to_number

    @property
    def keys(self) -> str:
        return self._control.keys

    async def collect_digits(
        self,
        prompt: str | None = None,
        *,
        length: int | None = None,
        timeout: float = 10,
        secret: bool = False,
    ) -> str | None:
        _check_words(prompt)
        if (length is not None and length < 1) or not timeout > 0:
            raise ValueError("length and timeout must be above 0")
        self._relay.post(self._relay.hold_keys)
        return await self._relay.wait(
            lambda: self._control.collect_digits(prompt, length=length, timeout=timeout, secret=secret)
        )

    async def send_keys(self, keys: str) -> None:
        await self._relay.wait(lambda: self._control.send_keys(keys))

    async def transfer(self, to: str, announcement: str | None = None) -> None:
        _check_words(announcement)
        await self._relay.wait(lambda: self._control.transfer(to, announcement))
        self._relay.post(self._relay.note_leaving)

    async def hand_over(self, agent: "Agent") -> None:
        await self._relay.wait(lambda: self._control.hand_over(agent))
        if agent.greeting:
            self._relay.post(self._relay.note_leaving)

    async def put_through(
        self, to: str, summary: str | None = None, *, announcement: str | None = None, timeout: float = 25
    ) -> bool:
        _check_words(summary)
        _check_words(announcement)
        putting = partial(self._control.put_through, to, summary, announcement=announcement, timeout=timeout)
        if taken := await self._relay.wait(putting):
            self._relay.post(self._relay.note_leaving)
        return taken

    def vouch_for_caller(self) -> None:
        self._relay.post(self._control.vouch_for_caller)

    def hang_up(self, goodbye: str | None = None) -> None:
        _check_words(goodbye)
        self._relay.post(lambda: self._control.hang_up(goodbye))
        if goodbye:
            self._relay.post(self._relay.note_leaving)


def _check_words(words: object) -> None:
    if not isinstance(words, str | None):
        raise TypeError(f"a string is needed, not {type(words).__name__}")
