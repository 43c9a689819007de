"""One call's figures. Times are seconds on the call's clock, unless their names say otherwise."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from voice_server.journal import events
from voice_server.profiler.critical_path import TurnTimer
from voice_server.profiler.overlaps import Overlap, OverlapTracker


@dataclass(frozen=True)
class Interval:
    """A named stretch of a call's time."""

    name: str
    since: float
    until: float
    details: dict[str, Any] = field(default_factory=dict)


@dataclass
class Turn:
    """A caller's turn, with the gap before its reply and where that time went."""

    number: int
    text: str
    since: float  # the caller's last sound
    # `cut off`: the agent began, and the caller had not finished. Their whole turn follows.
    outcome: Literal["answered", "unanswered", "cut off"] = "unanswered"
    reply: int | None = None
    heard: str = ""
    gap_ms: float | None = None
    stages: dict[str, float] = field(default_factory=dict)  # the critical path
    spans: list[Interval] = field(default_factory=list)  # as they really ran


@dataclass
class Profile:
    """The turns, overlaps, model work and counts of one call."""

    call_id: str
    pipeline: str = ""
    seconds: float = 0.0
    complete: bool = False  # the journal reaches the end of the call
    turns: list[Turn] = field(default_factory=list)
    overlaps: list[Overlap] = field(default_factory=list)
    work: list[Interval] = field(default_factory=list)  # model requests, thoughts and tools
    counts: dict[str, int] = field(default_factory=dict)
    worst_ms: dict[str, float] = field(default_factory=dict)


def profile_of(call_id: str, journal: Iterable[events.Event]) -> Profile:
    """Work out a call's profile from its journal."""
    reader = _Reader(Profile(call_id))
    for event in journal:
        reader.read(event)
    return reader.finished()


class _Reader:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._timer, self._overlaps = TurnTimer(), OverlapTracker()
        self._by_reply: dict[int, Turn] = {}
        self._tools: dict[str, events.ToolStarted] = {}
        self._guesses: list[int] = []
        self._counts: Counter[str] = Counter()

    def read(self, event: events.Event) -> None:
        self._profile.seconds = event.at
        self._profile.overlaps += filter(None, [self._overlaps.read(event)])
        self._read_turns(event)
        self._read_work(event)
        match event:
            case events.CallStarted():
                self._profile.pipeline = event.pipeline
            case events.CallEnded():
                self._profile.complete = True
            case events.Failure():
                self._counts["errors"] += 1
            case events.LoopLag():
                self._counts["late_frames"] += event.late_frames
                self._note_worst("loop_lag", event.worst_ms)
            case events.LineQuality():
                self._counts["packets_received"], self._counts["packets_lost"] = event.received, event.lost
                self._note_worst("jitter", event.jitter_ms)

    def finished(self) -> Profile:
        profile = self._profile
        for started in self._tools.values():
            self._add_tool(started, profile.seconds, "running")
        used = len(self._by_reply.keys() & self._guesses)
        self._counts.update(guesses_used=used, guesses_wasted=len(self._guesses) - used)
        profile.counts = dict(self._counts)
        return profile

    def _read_turns(self, event: events.Event) -> None:
        turns = self._profile.turns
        if (timing := self._timer.read(event)) and turns and turns[-1].reply is None:
            turn = self._by_reply[timing.reply] = turns[-1]
            turn.outcome, turn.reply, turn.gap_ms, turn.stages = (
                "answered",
                timing.reply,
                timing.gap_ms,
                timing.stages,
            )
            turn.since = self._timer.silent_since
            turn.spans = [
                Interval(span.stage, span.since, span.at, {"queued_ms": round(1000 * span.queued, 1)})
                for span in self._timer.spans_of(timing.reply)
            ]
        match event:
            case events.TurnEnded():
                turns.append(Turn(event.turn, event.text, self._timer.silent_since))
            case events.TurnReopened() if turns and turns[-1].reply is None:
                turns.pop()
            case events.TurnReopened() if turns:
                turns[-1].outcome = "cut off"
            case events.ReplyEnded() if event.reply in self._by_reply:
                self._by_reply[event.reply].heard = event.heard.strip()
            case events.ClientPlayed() if event.reply in self._by_reply:
                turn = self._by_reply[event.reply]
                turn.stages = turn.stages | {"network": event.round_trip_ms, "client_buffer": event.buffer_ms}
                turn.gap_ms = round(sum(turn.stages.values()), 1)

    def _read_work(self, event: events.Event) -> None:
        match event:
            case events.Generated() | events.Reasoned():
                tokens = {"prompt_tokens": event.prompt_tokens, "output_tokens": event.output_tokens}
                self._counts.update(tokens, model_requests=1)
                name = "chat" if isinstance(event, events.Generated) else "reasoner"
                self._profile.work.append(Interval(name, event.at - event.seconds, event.at, tokens))
                if isinstance(event, events.Generated) and event.guess:
                    self._guesses.append(event.reply)
            case events.ToolStarted():
                self._tools[event.action] = event
            case events.ToolEnded() if event.action in self._tools:
                self._add_tool(self._tools.pop(event.action), event.at, event.outcome)

    def _add_tool(self, started: events.ToolStarted, until: float, outcome: str) -> None:
        details = {"tool": started.tool, "action": started.action, "outcome": outcome}
        self._profile.work.append(Interval("tool", started.at, until, details))

    def _note_worst(self, name: str, milliseconds: float) -> None:
        self._profile.worst_ms[name] = max(self._profile.worst_ms.get(name, 0.0), milliseconds)
