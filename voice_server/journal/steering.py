"""Events by which a client steers the turns and edits the history."""

from dataclasses import dataclass
from typing import Literal

from voice_server.journal.events import Event

# Where a line goes in the history: after the first of these keys that has a line, or else at the start.
# None is the end.
Place = tuple[str, ...] | None
# The reasons of the `floor` event at which the button's turn is over.
RELEASED, HELD_TOO_LONG = "released", "held too long"


@dataclass(frozen=True)
class TurnRules(Event):
    """A client's changes to how turns end and are answered."""

    answers: bool = True  # a spoken turn is answered unasked
    yields: bool = True  # speech may interrupt the agent
    silence: float | None = None  # seconds that end a turn, instead of the pipeline's judgement
    patience: float = 1.0  # or a factor on that


@dataclass(frozen=True)
class AnswerRequested(Event):
    """The agent is to reply to the history as it stands, once the floor is free."""


@dataclass(frozen=True)
class ModelSpoke(Event):
    """A model that holds the floor has begun a reply."""


@dataclass(frozen=True)
class HushRequested(Event):
    """The live reply is not wanted."""


@dataclass(frozen=True)
class TurnStartRequested(Event):
    """The caller has pressed the button to talk."""


@dataclass(frozen=True)
class TurnEndRequested(Event):
    """The caller has released that button, or says that the open turn is finished."""


@dataclass(frozen=True)
class DiscardRequested(Event):
    """The open turn is to be forgotten."""


@dataclass(frozen=True)
class HistoryAdded(Event):
    key: str
    role: Literal["user", "assistant", "note"]
    text: str
    after: Place = None


@dataclass(frozen=True)
class HistoryEdited(Event):
    """Replaces a line of the history, or with no `text` deletes it. A function call's text is its result."""

    key: str
    text: str | None
    after: Place = None  # of a result, which takes its call along


@dataclass(frozen=True)
class ClientToolCalled(Event):
    """A function that the client runs itself has been called."""

    call: str
    tool: str
    arguments: str
    reply: int | None = None
    after: Place = None
