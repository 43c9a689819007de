"""What can be asked of a call from outside."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

from voice_server.errors import BadRequest
from voice_server.journal.events import SayRequested
from voice_server.journal.steering import ClientToolCalled, Steering

MAX_TEXT_CHARACTERS = 4000
MAX_MESSAGE_BYTES = 64 * 1024
MAX_NESTING = 32
MAX_DELAY_MS = 10_000


@dataclass(frozen=True)
class TypeText:
    text: str


@dataclass(frozen=True)
class Notify:
    """An outside event. Models and the author's code take it for the back end's word."""

    name: str
    data: dict[str, Any]

    @property
    def refusal(self) -> str:
        """For any other sender."""
        return (
            f"A caller's client cannot send {self.name[:64]!r}. It would be an outside event, "
            "and only the back end posts those, with the server's key or as an operator."
        )


@dataclass(frozen=True)
class Approve:
    approval: str
    approved: bool


@dataclass(frozen=True)
class CancelTask:
    task: str


@dataclass(frozen=True)
class ReportPlayed:
    reply: int
    round_trip_ms: float
    buffer_ms: float


@dataclass(frozen=True)
class HangUp:
    reason: str


@dataclass(frozen=True)
class PressKeys:
    keys: str


@dataclass(frozen=True)
class SetAway:
    reason: str
    away: bool


Request = Steering | ClientToolCalled | SayRequested  # these go into the journal as they are
Command = TypeText | Notify | Approve | CancelTask | ReportPlayed | HangUp | PressKeys | SetAway | Request
KEYS = re.compile(r"[0-9A-Da-d*#]{1,64}")


def parse_command(message: str | bytes) -> Command:
    """A JSON message for a call. Whoever reads it must refuse a `Notify` that is not the back end's."""
    fields = parse_object(message, "event")
    match fields.pop("type", None), fields:
        case "text", _:
            return TypeText(text_in(fields))
        case "approval", {"approval": str(approval), "approved": bool(approved)}:
            return Approve(approval, approved)
        case "approval", _:
            raise BadRequest('An "approval" event needs the "approval" id, and "approved": true or false.')
        case "cancel_task", {"task": str(task)}:
            return CancelTask(task)
        case "cancel_task", _:
            raise BadRequest('A "cancel_task" event needs the "task" id.')
        case "keys", {"keys": str(keys)} if KEYS.fullmatch(keys):
            return PressKeys(keys)
        case "keys", _:
            raise BadRequest('A "keys" event needs "keys": 1 to 64 of 0-9, *, # and A-D.')
        case "hold", {"on": bool(on)}:
            return SetAway("hold", on)
        case "hold", _:
            raise BadRequest('A "hold" event needs "on": true or false.')
        case "played", {
            "reply": int(reply),
            "round_trip_ms": int() | float() as trip,
            "buffer_ms": int() | float() as held,
        } if 0 <= min(trip, held) <= max(trip, held) <= MAX_DELAY_MS:
            return ReportPlayed(reply, round(float(trip), 1), round(float(held), 1))
        case "played", _:
            raise BadRequest(
                f'A "played" event needs "reply", and "round_trip_ms" and "buffer_ms" up to {MAX_DELAY_MS}.'
            )
        case str(kind), _ if kind:
            return Notify(kind, fields)
    raise BadRequest('The event must be a JSON object with a "type".')


def parse_object(message: str | bytes, what: str, limit: int = MAX_MESSAGE_BYTES) -> dict[str, Any]:
    if len(message) > limit:
        raise BadRequest(f"The {what} is larger than {limit} bytes.")
    try:
        fields = json.loads(message, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"The {what} is not valid JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise BadRequest(f"The {what} must be a JSON object.")
    _check_nesting(fields, MAX_NESTING)
    return fields


def text_in(fields: dict[str, Any]) -> str:
    if not isinstance(text := fields.get("text"), str) or not text.strip():
        raise BadRequest('It needs a "text" that is not empty.')
    if len(text) > MAX_TEXT_CHARACTERS:
        raise BadRequest(f"The text is longer than {MAX_TEXT_CHARACTERS} characters.")
    # JSON can carry half a surrogate pair, which no model's API accepts.
    return text.strip().encode(errors="replace").decode()


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def _check_nesting(value: object, room: int) -> None:
    if isinstance(value, dict | list):
        if not room:
            raise BadRequest(f"The JSON is nested more than {MAX_NESTING} deep.")
        for item in value.values() if isinstance(value, dict) else value:
            _check_nesting(item, room - 1)
