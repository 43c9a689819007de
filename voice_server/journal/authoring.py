"""Events by which the author's code and the caller's page take part in a call."""

from dataclasses import dataclass
from typing import Any

from voice_server.journal.events import Event


@dataclass(frozen=True)
class MessageReceived(Event):
    """A message from the caller's page, for `on_message` alone. Nothing in it can be trusted."""

    name: str
    data: Any  # JSON


@dataclass(frozen=True)
class MessageSent(Event):
    """A message from the author's code to the caller's page."""

    name: str
    data: Any  # JSON


@dataclass(frozen=True)
class ImageReceived(Event):
    """The caller has sent a picture. Only the chat model gets it, and it is not stored."""

    width: int
    height: int


@dataclass(frozen=True)
class TurnRewritten(Event):
    """The author's code has put other words in the place of a turn's, or with no `text` has removed it."""

    turn: int
    text: str


@dataclass(frozen=True)
class AgentUpdated(Event):
    """The author's code has changed these fields of the active agent."""

    changed: tuple[str, ...]


@dataclass(frozen=True)
class NoteAdded(Event):
    """The author's code has something to tell the model with its next request."""

    text: str
    turn: int | None = None  # whose `on_turn` added it, and will run again if that turn is reopened


@dataclass(frozen=True)
class ReplyRequested(Event):
    """The author's code wants the model to speak, and to follow these instructions."""

    instructions: str
    turn: int | None = None  # as for a note


@dataclass(frozen=True)
class RequestPassedOn(Event):
    """The request that led to a handover is to be answered by the agent that has taken over."""

    turn: int
    text: str
