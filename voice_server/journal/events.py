"""Everything that can happen in a call. Times are seconds on the call's clock."""

import json
import re
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal

LEVELS_PER_SECOND = 25
TRANSFERRED, TIME_UP = "The agent transferred the call.", "The call reached its maximum length."
CALLER_HUNG_UP, CALLER_LEFT, CLIENT_CLOSED = (
    "The caller hung up.",
    "The caller left.",
    "The client closed the session.",
)
AGENT_HUNG_UP, NOBODY_SPOKE = "The agent hung up.", "Nobody spoke, so the agent hung up."
SERVER_STOPPED, BROKE_DOWN = "The server stopped.", "The server had an internal error."
LINE_LOST, TOO_MANY_EVENTS = "The connection was lost.", "The call reached its limit on events."

Intent = Literal["turn", "backchannel", "echo", "background", "no words"]
TaskStatus = Literal["working", "done", "failed", "declined", "cancelled", "unknown"]
Outcome = Literal[
    "running", "done", "error", "failed", "invalid", "declined", "denied", "withdrawn", "cancelled", "unknown"
]
Consent = Literal["voice", "button", "terminal", "declined", "expired", "nobody", "withdrawn"]


@dataclass(frozen=True)
class Event:
    """Something that happened in a call. Its `type` comes from its class's name, and is stored."""

    type: ClassVar[str]
    at: float = field(default=0.0, kw_only=True)

    def __init_subclass__(cls, name: str | None = None) -> None:
        cls.type = name or re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()

    def to_json(self) -> str:
        return json.dumps({"type": self.type} | {f.name: getattr(self, f.name) for f in fields(self)})


@dataclass(frozen=True)
class CallStarted(Event):
    pipeline: str
    transport: str = "webrtc"
    from_number: str | None = None
    to_number: str | None = None
    outbound: bool = False


@dataclass(frozen=True)
class PolicyChosen(Event, name="policy"):
    """The floor's numbers, so that the journal can be replayed."""

    policy: dict[str, Any]


@dataclass(frozen=True)
class CallConnected(Event):
    """The transport is ready to carry audio."""

    codec_ms: float = 0.0  # how long coding holds sound back, in and out together


@dataclass(frozen=True)
class CallEnded(Event):
    reason: str
    last_words: str = ""  # of a spoken turn that had not ended; they are added once they are recognised
    last_usage: tuple[dict[str, Any], ...] = ()  # the fields of each `Usage` that came after the end


@dataclass(frozen=True)
class LineChanged(Event, name="line"):
    """The reasons why the caller is away. While there is any, nothing is played and nothing is heard."""

    away: tuple[str, ...]


@dataclass(frozen=True)
class KeysPressed(Event):
    keys: str


@dataclass(frozen=True)
class KeysSent(Event):
    keys: str


@dataclass(frozen=True)
class TransferStarted(Event):
    to: str


@dataclass(frozen=True)
class HandedOver(Event):
    agent: str


@dataclass(frozen=True)
class LanguageDetected(Event):
    language: str


@dataclass(frozen=True)
class Retrieved(Event):
    """The documents that a reply was given, best first."""

    reply: int
    sources: tuple[str, ...]


@dataclass(frozen=True)
class Failure(Event, name="error"):
    source: str
    message: str


@dataclass(frozen=True)
class OutsideEvent(Event):
    """An event that the back end has posted. Models and the author's code take it for the back end's word."""

    name: str
    data: dict[str, Any]


@dataclass(frozen=True)
class TextReceived(Event):
    text: str


@dataclass(frozen=True)
class SpeechStarted(Event):
    """The caller has begun a stretch of speech: a new revision of the turn, which makes older work stale."""

    revision: int
    since: float


@dataclass(frozen=True)
class SpeechPaused(Event):
    revision: int
    since: float  # the last sound of speech
    late: float = 0.0  # how long after its time the audio that showed the pause arrived


@dataclass(frozen=True)
class AudioDelayed(Event):
    """In a pause, the caller's audio is overdue, or has caught up. Audio that has not come is no silence."""

    is_delayed: bool


@dataclass(frozen=True)
class Transcript(Event):
    """All the words of the open turn so far. A final one reaches up to its revision's pause."""

    revision: int
    text: str
    final: bool
    intent: Intent = "turn"
    doubt: float = 0.0  # from 0, surely finished, to 1, surely not; more in mid-dictation
    stable: bool = False  # a partial from when the speech went quiet, which has a doubt as a final one does


@dataclass(frozen=True)
class EndOfTurnJudged(Event):
    """A recogniser's own judgement of this revision's pause. The final transcript that it is for follows."""

    revision: int
    wait: float  # the silence that ends the turn: none if it is over, or else the time-out


@dataclass(frozen=True)
class BreathHeard(Event):
    """A faint sound in this revision's pause, such as often comes just before more speech."""

    revision: int


@dataclass(frozen=True)
class InterruptionSuspected(Event):
    """The sound that has just begun over the agent has words so far, and not those of assent."""

    revision: int


@dataclass(frozen=True)
class TranscriptFailed(Event):
    revision: int


@dataclass(frozen=True)
class TurnEnded(Event):
    turn: int
    text: str
    source: Literal["speech", "text"]


@dataclass(frozen=True)
class TurnDropped(Event):
    """The open turn was not one after all."""


@dataclass(frozen=True)
class TurnReopened(Event):
    """The caller had not finished after all. The turn will end again, with all of its words."""

    turn: int


@dataclass(frozen=True)
class SayRequested(Event):
    """Asks the floor to say fixed words."""

    text: str
    interruptible: bool = True
    urgent: bool = False
    notice: int | None = None  # unless it is urgent, a notice is taken only by a floor that is idle
    queued: bool = False  # or else it waits its turn
    follows_answer: bool = False  # it does not go ahead of an answer that is being made


@dataclass(frozen=True)
class NoticeTaken(Event):
    """The floor has given a numbered `SayRequested` this reply."""

    notice: int
    reply: int


@dataclass(frozen=True)
class Murmured(Event):
    """The agent's own "mm-hm". It is no reply, and stays out of the history."""

    text: str


@dataclass(frozen=True)
class TimerFired(Event):
    due: float


@dataclass(frozen=True)
class FloorChanged(Event, name="floor"):
    state: str
    reason: str


@dataclass(frozen=True)
class Span(Event):
    """One stage of work, which ended at `at` and spent `queued` seconds waiting for a model."""

    stage: str
    since: float
    queued: float = 0.0
    reply: int | None = None


@dataclass(frozen=True)
class ReplyReleased(Event):
    """A reply is no longer a guess, and will sound as soon as it can."""

    reply: int


@dataclass(frozen=True)
class ReplyWithdrawn(Event):
    """A released reply was cancelled before it reached the playout."""

    reply: int


@dataclass(frozen=True)
class ReplyStarted(Event):
    """A reply's first audio is leaving."""

    reply: int
    answers: bool  # false for a greeting or an apology


@dataclass(frozen=True)
class WordsHeard(Event):
    reply: int
    text: str


@dataclass(frozen=True)
class ReplyEnded(Event):
    reply: int
    heard: str
    unheard: str
    cut: bool


@dataclass(frozen=True)
class TurnTiming(Event):
    turn: int
    reply: int
    gap_ms: float
    stages: dict[str, float]


@dataclass(frozen=True)
class Generated(Event):
    """A request to the chat model has ended, or was dropped. Tokens are its provider's, or else estimates."""

    reply: int
    seconds: float
    guess: bool  # it was made before the turn had ended
    prompt_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class Usage(Event):
    """What one request, or one stretch of a stream, has used at a provider."""

    role: str  # llm, reasoner, recogniser, synthesiser or audio_model
    model: str  # such as "anthropic/MODEL"
    input_tokens: int = 0
    cached_tokens: int = 0  # those of the input that came from the provider's cache
    output_tokens: int = 0  # with its thinking
    audio_seconds: float = 0.0
    characters: int = 0
    estimated: bool = False  # counted here, because the provider gave no figure


@dataclass(frozen=True)
class ClientPlayed(Event):
    """A client's own account of the start of a reply."""

    reply: int
    round_trip_ms: float
    buffer_ms: float


@dataclass(frozen=True)
class LineQuality(Event):
    received: int  # packets, since the call began
    lost: int
    jitter_ms: float
    round_trip_ms: float | None


@dataclass(frozen=True)
class LoopLag(Event):
    """How late frames have left since the last of these."""

    worst_ms: float
    late_frames: int


@dataclass(frozen=True)
class Shed(Event):
    """Optional work was left out, because the server is under load."""

    work: Literal["partial", "speculation"]


@dataclass(frozen=True)
class Levels(Event):
    """Each side's peaks, a byte each in base64, following on from the last of these."""

    caller: str
    agent: str


@dataclass(frozen=True)
class Routed(Event):
    """What was made of the turn that has just ended."""

    route: str
    task: str | None


@dataclass(frozen=True)
class TaskChanged(Event, name="task"):
    task: str
    request: str
    status: TaskStatus
    result: str = ""
    verbatim: bool = False  # the result is to be said as it is


@dataclass(frozen=True)
class TaskProgress(Event):
    task: str
    text: str


@dataclass(frozen=True)
class ScreenStep(Event):
    """One action in a browser or on a desktop."""

    task: str
    text: str
    outcome: str  # done, refused or unexpected


@dataclass(frozen=True)
class Reasoned(Event):
    """One thought of the reasoner, which ended at `at`."""

    task: str
    seconds: float
    prompt_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True)
class ToolStarted(Event):
    task: str
    action: str
    tool: str
    arguments: dict[str, Any]
    show_arguments: bool = False


@dataclass(frozen=True)
class ToolEnded(Event):
    """A tool call has ended. Its result is only in the audit log."""

    task: str
    action: str
    tool: str
    outcome: Outcome


@dataclass(frozen=True)
class ApprovalRequested(Event):
    approval: str
    task: str
    question: str


@dataclass(frozen=True)
class ApprovalClosed(Event):
    approval: str
    consent: Consent


@dataclass(frozen=True)
class TextShown(Event):
    text: str
