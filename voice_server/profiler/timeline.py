"""A call as the inspector draws it: lanes of `[since, until, label, detail]`, and the two waveforms."""

import base64
import math
from collections.abc import Iterable
from typing import Any

from voice_server.journal import events
from voice_server.profiler.profile import profile_of
from voice_server.profiler.summary import advice_on, summary_of

Item = list[Any]
LONGEST_WORD_SECONDS = 0.6  # only a word's end is known, and a pause may have come before it
OPEN = math.inf  # the end of an item that is still going on


def timeline_of(call_id: str, journal: Iterable[events.Event]) -> dict[str, Any]:
    """Return a call's profile, lanes and waveforms, as JSON for the inspector."""
    lanes = _Lanes()
    profile = profile_of(call_id, map(lanes.read, journal))
    lanes.end_at(profile.seconds)
    lanes.items["steps"] = [
        [span.since, span.until, span.details.get("tool", "thinking"), span.details.get("outcome", "")]
        for span in profile.work
        if span.name != "chat"
    ]
    cascade = profile.pipeline == "cascade"
    return {
        "id": call_id,
        "pipeline": profile.pipeline,
        "seconds": profile.seconds,
        "complete": profile.complete,
        "summary": summary_of([profile]),
        "turns": [
            vars(turn) | {"spans": [*map(vars, turn.spans)], "advice": advice_on([turn], cascade=cascade)}
            for turn in profile.turns
        ],
        "lanes": lanes.items,
        "levels": {"per_second": events.LEVELS_PER_SECOND}
        | {side: base64.b64encode(levels).decode() for side, levels in lanes.levels.items()},
    }


class _Lanes:
    def __init__(self) -> None:
        self.items: dict[str, list[Item]] = {name: [] for name in ("caller", "agent", "floor", "tasks")}
        self.levels = {"caller": bytearray(), "agent": bytearray()}
        self._open_turn: Item | None = None
        self._tasks: dict[str, Item] = {}
        self._word_since = 0.0

    def read(self, event: events.Event) -> events.Event:
        """Take the next event, and pass it on."""
        match event:
            case events.SpeechStarted() if not self._open_turn:
                self._open_turn = self._add("caller", event.since, event.at, "")
            case events.SpeechPaused() if self._open_turn:
                self._open_turn[1] = event.since
            case events.Transcript() if self._open_turn:
                self._open_turn[2:] = event.text or "(no words)", event.intent
            case events.TurnEnded(source="text"):
                self._add("caller", event.at, event.at, event.text, "typed")
            case events.TurnEnded() | events.TurnDropped():
                self._open_turn = None
            case events.ReplyStarted():
                self._word_since = event.at
            case events.WordsHeard():
                self._add(
                    "agent",
                    max(self._word_since, event.at - LONGEST_WORD_SECONDS),
                    event.at,
                    event.text.strip(),
                )
                self._word_since = event.at
            case events.FloorChanged():
                for last in self.items["floor"][-1:]:
                    last[1] = event.at
                self._add("floor", event.at, OPEN, event.state, event.reason)
            case events.TaskChanged():
                if event.task not in self._tasks:
                    self._tasks[event.task] = self._add("tasks", event.at, OPEN, event.request)
                until = OPEN if event.status == "working" else event.at
                self._tasks[event.task][1::2] = until, f"{event.status} {event.result}".strip()
            case events.Failure():
                self._add("tasks", event.at, event.at, f"error: {event.source}", event.message)
            case events.Levels():
                for side, levels in self.levels.items():
                    levels += base64.b64decode(getattr(event, side))
        return event

    def end_at(self, seconds: float) -> None:
        for item in (*self.items["floor"][-1:], *self._tasks.values()):
            if item[1] == OPEN:
                item[1] = seconds

    def _add(self, lane: str, since: float, until: float, label: str, detail: str = "") -> Item:
        self.items[lane].append(item := [since, until, label, detail])
        return item
