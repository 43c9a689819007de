"""What is known of a call before it is answered, and once it is over."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

State = TypeVar("State", covariant=True, default=dict[str, Any])
CallOutcome = Literal["caller_hung_up", "agent_hung_up", "transferred", "time_limit", "line_lost", "failed"]


@dataclass(frozen=True)
class CallInfo:
    """Who is calling and how. An `agent` function is given this."""

    transport: str = "webrtc"  # or twilio, sip, realtime, live; or task, for work with no call
    from_number: str | None = None
    to_number: str | None = None
    outbound: bool = False
    caller: str | None = None  # an id that stays the same from call to call
    metadata: Mapping[str, Any] = field(default_factory=dict)  # from the author's own code, so it is trusted
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)  # with names in lower case
    query: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class EndedCall(Generic[State]):
    """A call's outcome, transcript and state. `on_end` is given this."""

    call_id: str
    info: CallInfo
    started: datetime
    seconds: float
    outcome: CallOutcome
    transcript: list[dict[str, str]]  # `role` and `content` of all that was said and heard
    state: State
