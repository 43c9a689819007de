"""What an author can know of a call and do to it, on any transport."""

from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Protocol, TypedDict, TypeVar, Unpack

from voice_server.errors import VoiceServerError
from voice_server.tools.conversation import Contributions

T = TypeVar("T")


class CallError(VoiceServerError):
    """The call cannot do what was asked. The message says why."""


class NotAnswered(CallError):
    """A call was placed, and nobody took it."""


class AgentLike(Protocol):
    """An `Agent`, as far as this package needs to know one."""

    @property
    def instructions(self) -> str: ...


class AgentChanges(TypedDict, total=False):
    """The fields of an `Agent` that `update` can change."""

    instructions: str
    tools: Sequence[Any]
    voice: str | None
    speed: float
    eagerness: float | None
    silence_timeout: float | None
    longest_turn: float | None
    turns: Literal["auto", "manual"]
    idle_timeout: float | None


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
        """Give the call to another agent, with its history and state. Return when its `on_start` has run."""

    def update(self, **changes: Unpack[AgentChanges]) -> Awaitable[None]:
        """Change the agent without a word. The next reply waits for that, so awaiting this is optional.

        Awaiting it raises `CallError` if the change cannot be made, such as to a voice that is missing.
        """

    async def put_through(
        self, to: str, summary: str | None = None, *, announcement: str | None = None, timeout: float = 25
    ) -> bool:
        """Ring a person, tell them the summary, and join the two. Return whether they took the call."""

    def vouch_for_caller(self) -> None:
        """Note that a phone caller has proved that the number is theirs, so they may hear earlier results."""

    def hang_up(self, goodbye: str | None = None) -> None:
        """End the call once the goodbye, or else all that is still to be said, is heard. Return at once."""


class CallSide(CallControl, Protocol):
    """The call's side of `ctx.call`, with what its relays need besides."""

    @property
    def contributions(self) -> Contributions: ...

    def check_update(self, changes: Mapping[str, Any]) -> None:
        """Raise `TypeError` or `ValueError` for a bad change. Any thread may call this."""

    def pass_request_on(self, request: str, is_over: Callable[[], bool]) -> None:
        """Have the agent that has just taken over answer a request, once the work on it `is_over`."""

    @property
    def has_greeted(self) -> bool:
        """Whether that agent has opened with words of its own."""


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

    def note_handed_over(self) -> None:
        """Leave the request that the tool or hook is working on to the agent that has taken over."""


class RelayedControl:
    """The `CallControl` of a tool or hook, which checks its arguments and passes them through a relay."""

    def __init__(self, control: CallSide, relay: Relay) -> None:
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
        self._relay.post(self._relay.note_handed_over)

    def update(self, **changes: Unpack[AgentChanges]) -> Awaitable[None]:
        self._control.check_update(changes)
        started: list[Awaitable[None]] = []
        self._relay.post(lambda: started.append(self._control.update(**changes)))

        async def until_made() -> None:  # the relay keeps the order, so it has been started by now
            for each in started:
                await each

        return OptionalWait(lambda: self._relay.wait(until_made))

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


class OptionalWait:
    """An awaitable that, unlike a coroutine, may be left alone."""

    def __init__(self, wait: Callable[[], Awaitable[None]]) -> None:
        self._wait = wait

    def __await__(self) -> Generator[Any, None, None]:
        return self._wait().__await__()


def _check_words(words: object) -> None:
    if not isinstance(words, str | None):
        raise TypeError(f"a string is needed, not {type(words).__name__}")
