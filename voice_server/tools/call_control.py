"""What an author can know of a call and do to it, on any transport."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Protocol, TypeVar

from voice_server.errors import VoiceServerError

T = TypeVar("T")


class CallError(VoiceServerError):
    """The call cannot do what was asked. The message says why."""


class NotAnswered(CallError):
    """A call was placed, and nobody took it."""


class AgentLike(Protocol):
    """An `Agent`, as far as this package needs to know one."""

    @property
    def instructions(self) -> str: ...

    @property
    def greeting(self) -> str | None: ...


class CallControl(Protocol):
    """`ctx.call`, in tools and hooks. Their deadlines are paused while a method is awaited."""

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
        """Return the keys up to `#`, `length` of them, or `timeout` seconds without one; None if no keys."""

    async def send_keys(self, keys: str) -> None:
        """Press keys at the other end. A comma waits half a second."""

    async def transfer(self, to: str, announcement: str | None = None) -> None:
        """Hand the call to a number or a sip: address, which ends it for the agent."""

    async def hand_over(self, agent: AgentLike) -> None:
        """Give the call to another agent, with its history and state. That one opens with its greeting."""

    async def put_through(
        self, to: str, summary: str | None = None, *, announcement: str | None = None, timeout: float = 25
    ) -> bool:
        """Ring a person, tell them the summary, and join the two. Return whether they took the call."""

    def vouch_for_caller(self) -> None:
        """Note that a phone caller has proved that the number is theirs, so they may hear earlier results."""

    def hang_up(self, goodbye: str | None = None) -> None:
        """End the call once the goodbye, or else all that is still to be said, is heard. Return at once."""


class Relay(Protocol):
    """The way from a running tool or hook to the server's event loop."""

    def post(self, job: Callable[[], None]) -> None:
        """Run a function there, without waiting for it."""

    async def wait(self, job: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run a coroutine there, with the deadline of the tool or hook paused."""

    def hold_keys(self) -> None:
        """Keep keys that are typed ahead for the next prompt, until the hook or tool ends."""

    def note_leaving(self) -> None:
        """Drop the task's result, since the caller is leaving this agent and it would come too late."""


class RelayedControl:
    """The `CallControl` of a tool or hook, which checks its arguments and passes them through a relay."""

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

    async def hand_over(self, agent: AgentLike) -> None:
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
