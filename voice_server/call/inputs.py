"""What can be sent to a call from outside, and the JSON in which clients send it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from voice_server.audio.frames import Samples
from voice_server.errors import BadRequest
from voice_server.journal import authoring, events, steering
from voice_server.journal.asking import ApprovalPressed
from voice_server.json_input import parse_object
from voice_server.messages import checked_message
from voice_server.pictures import Picture
from voice_server.plain_text import without_surrogates

MAX_TEXT_CHARACTERS = 4000
MAX_DELAY_MS = 10_000
KEYS = re.compile(r"[0-9A-Da-d*#]{1,64}")


@dataclass(frozen=True)
class HangUp:
    """End the call."""

    reason: str


@dataclass(frozen=True)
class PressKeys:
    """Keys as the caller pressed them. The event that they lead to is masked."""

    keys: str


@dataclass(frozen=True)
class SetAway:
    """Add or remove one reason why nobody is listening."""

    reason: str
    away: bool


@dataclass(frozen=True)
class CancelTask:
    """Apply a task's cancel button."""

    task: str


@dataclass(frozen=True)
class ConfirmPlayed:
    """A transport that buffers has played a reply up to a frame's mark."""

    reply: int
    mark: int


@dataclass(frozen=True)
class PlayAudio:
    """Play the caller sound that is no reply, at 24 kHz. If it is `relayed`, more follows as it is spoken."""

    samples: Samples
    relayed: bool = False


@dataclass(frozen=True)
class ForwardAudio:
    """Give the caller's audio to this function too."""

    to: Callable[[Samples], None]


@dataclass(frozen=True)
class ShowPicture:
    """A picture from the caller. Sending it raises `BadRequest` if the call's model cannot see."""

    picture: Picture


# An event is recorded as it is, but for its secrets. The others lead to events, or only move audio.
Input = (
    events.Event
    | HangUp
    | PressKeys
    | SetAway
    | CancelTask
    | ConfirmPlayed
    | PlayAudio
    | ForwardAudio
    | ShowPicture
)
Delay = Annotated[float, Field(ge=0, le=MAX_DELAY_MS)]


class _Message(BaseModel):
    """A client's JSON of one type. `needs` is the refusal of one that does not fit."""

    model_config = ConfigDict(strict=True)
    needs: ClassVar[str]

    def to_input(self) -> Input:
        raise NotImplementedError


class _Text(_Message):
    needs = 'It needs a "text" that is not empty.'
    text: str

    def to_input(self) -> Input:
        return events.TextReceived(checked_text(self.text))


class _Approval(_Message):
    needs = 'An "approval" event needs the "approval" id, and "approved": true or false.'
    approval: str
    approved: bool

    def to_input(self) -> Input:
        return ApprovalPressed(self.approval, self.approved)


class _CancelTask(_Message):
    needs = 'A "cancel_task" event needs the "task" id.'
    task: str

    def to_input(self) -> Input:
        return CancelTask(self.task)


class _Keys(_Message):
    needs = 'A "keys" event needs "keys": 1 to 64 of 0-9, *, # and A-D.'
    keys: str = Field(pattern=f"^{KEYS.pattern}$")

    def to_input(self) -> Input:
        return PressKeys(self.keys)


class _Hold(_Message):
    needs = 'A "hold" event needs "on": true or false.'
    on: bool

    def to_input(self) -> Input:
        return SetAway("hold", self.on)


class _Played(_Message):
    needs = f'A "played" event needs "reply", and "round_trip_ms" and "buffer_ms" up to {MAX_DELAY_MS}.'
    reply: int
    round_trip_ms: Delay
    buffer_ms: Delay

    def to_input(self) -> Input:
        return events.ClientPlayed(self.reply, round(self.round_trip_ms, 1), round(self.buffer_ms, 1))


class _PageMessage(_Message):
    needs = 'A "page_message" event needs a "name".'
    name: Any
    data: Any = None

    def to_input(self) -> Input:
        try:
            return authoring.MessageReceived(*checked_message(self.name, self.data))
        except ValueError as error:
            raise BadRequest(str(error)) from None


_MESSAGES: dict[str, type[_Message]] = {
    "text": _Text,
    "approval": _Approval,
    "cancel_task": _CancelTask,
    "keys": _Keys,
    "hold": _Hold,
    "played": _Played,
    "page_message": _PageMessage,
}
_WITHOUT_FIELDS: dict[str, Input] = {
    "start_turn": steering.TurnStartRequested(),
    "end_turn": steering.TurnEndRequested(),
    "drop_turn": steering.DiscardRequested(),
}


def parse_input(message: str | bytes) -> Input:
    return input_from(parse_object(message, "event"))


def input_from(fields: dict[str, Any]) -> Input:
    """Return the input that a client's JSON object asks for, or raise `BadRequest`.

    Any unknown type is an `OutsideEvent`, which the caller of this must refuse unless the back end sent it.
    """
    if not isinstance(kind := fields.pop("type", None), str) or not kind:
        raise BadRequest('The event must be a JSON object with a "type".')
    if kind in _WITHOUT_FIELDS:
        return _WITHOUT_FIELDS[kind]
    if not (model := _MESSAGES.get(kind)):
        return events.OutsideEvent(kind, fields)
    try:
        return model.model_validate(fields).to_input()
    except ValidationError:
        raise BadRequest(model.needs) from None


def checked_text(text: object) -> str:
    """Return typed text as a model may be given it, or raise `BadRequest`."""
    if not isinstance(text, str) or not text.strip():
        raise BadRequest(_Text.needs)
    if len(text) > MAX_TEXT_CHARACTERS:
        raise BadRequest(f"The text is longer than {MAX_TEXT_CHARACTERS} characters.")
    return without_surrogates(text.strip())


def refusal_of(event: events.OutsideEvent) -> str:
    """Return why a sender other than the back end may not post this."""
    return (
        f"A caller's client cannot send {event.name[:64]!r}. It would be an outside event, "
        "and only the back end posts those, with the server's key or as an operator."
    )
