"""Who may speak. `step` does no I/O and has no clock, so a journal replays to the same decisions."""

from dataclasses import dataclass, replace
from enum import StrEnum

from voice_server.floor.actions import Action, Cancel, DropTurn, EndTurn, Prepare, Release, Say, Transcribe
from voice_server.floor.policy import Policy
from voice_server.journal import events


class State(StrEnum):
    IDLE = "idle"
    CALLER = "caller"  # the caller is talking
    PAUSE = "pause"  # the caller is silent, and may not have finished
    THINKING = "thinking"  # a reply is released, and has no audio yet
    AGENT = "agent"  # the agent is talking


@dataclass(frozen=True)
class Floor:
    policy: Policy
    state: State = State.IDLE
    reason: str = ""
    revision: int = 0
    silent_since: float = 0.0
    transcript: events.Transcript | None = None  # of this revision, once final
    due: float | None = None  # when the floor wants a `TimerFired`
    reply: int | None = None  # the one live reply
    replies: int = 0
    owes_answer: bool = False  # a turn has ended, and nothing has been said to it


Step = tuple[Floor, list[Action]]


def step(floor: Floor, event: events.Event) -> Step:
    match event:
        case events.SpeechStarted(revision=revision):
            floor, actions = _cancel(floor)
            return _enter(floor, State.CALLER, "speech", revision=revision), actions
        case events.SpeechPaused(revision=floor.revision) if floor.state is State.CALLER:
            floor = _enter(floor, State.PAUSE, "silence", silent_since=event.since)
            if floor.policy.works_early:
                return floor, [Transcribe(floor.revision)]
            return replace(floor, due=event.since + floor.policy.shortest_wait), []
        case events.Transcript(revision=floor.revision, final=True) if floor.state is State.PAUSE:
            return _wait(replace(floor, transcript=event), event.at)
        case events.TimerFired(due=floor.due) if floor.state is State.PAUSE:
            if floor.transcript is None:
                return replace(floor, due=None), [Transcribe(floor.revision)]
            return _wait(floor, max(event.at, event.due))
        case events.TranscriptFailed(revision=floor.revision) if floor.state is State.PAUSE:
            return _say(floor, None, "recognition failed", DropTurn())
        case events.TextReceived(text=text):
            return _typed(floor, text)
        case events.SayRequested(text=text) if floor.state is State.IDLE:
            return _say(floor, text, "the author's words")
        case events.ReplyStarted(reply=floor.reply):
            return _enter(floor, State.AGENT, "first audio", owes_answer=False), []
        case events.ReplyEnded(reply=floor.reply):
            return _enter(floor, State.IDLE, "reply finished", reply=None, owes_answer=False), []
    return floor, []


def _wait(floor: Floor, now: float) -> Step:
    """The words are known: begin the reply shortly before the wait is over, and release it when it is."""
    assert floor.transcript
    text = floor.transcript.text
    if not text:
        if floor.owes_answer:
            return _answer(floor, "no more words", DropTurn())
        return _enter(floor, State.IDLE, "no words"), [DropTurn()]
    over = floor.silent_since + floor.policy.wait(floor.transcript.doubt)
    if now >= over:
        return _answer(floor, "turn over", EndTurn(text, "speech"))
    if floor.reply is not None:
        return replace(floor, due=over), []
    if now < over - floor.policy.lead:
        return replace(floor, due=over - floor.policy.lead), []
    floor, reply = _new_reply(floor)
    return replace(floor, due=over), [Prepare(reply, text)]


def _typed(floor: Floor, text: str) -> Step:
    floor, actions = _cancel(floor)
    actions.append(EndTurn(text, "text"))
    if floor.state in (State.CALLER, State.PAUSE):  # answered together with what is being said
        return replace(floor, owes_answer=True), actions
    return _answer(floor, "typed turn", *actions)


def _answer(floor: Floor, reason: str, *first: Action) -> Step:
    actions, reply = list(first), floor.reply
    if reply is None:
        floor, reply = _new_reply(floor)
        actions.append(Prepare(reply, ""))
    return _enter(floor, State.THINKING, reason, owes_answer=True), [*actions, Release(reply)]


def _say(floor: Floor, text: str | None, reason: str, *first: Action) -> Step:
    floor, actions = _cancel(floor)
    floor, reply = _new_reply(floor)
    return _enter(floor, State.THINKING, reason), [*first, *actions, Say(reply, text)]


def _new_reply(floor: Floor) -> tuple[Floor, int]:
    reply = floor.replies + 1
    return replace(floor, reply=reply, replies=reply), reply


def _cancel(floor: Floor) -> Step:
    return replace(floor, reply=None), [] if floor.reply is None else [Cancel(floor.reply)]


def _enter(floor: Floor, state: State, reason: str, **changes: object) -> Floor:
    return replace(floor, state=state, reason=reason, due=None, transcript=None, **changes)  # type: ignore[arg-type]
