"""Measures how quickly the agent gave way each time that the caller made a sound over it."""

from dataclasses import dataclass

from voice_server.journal import events


@dataclass
class Overlap:
    """One sound over the agent's voice, and how the agent reacted."""

    since: float
    hush_ms: float | None = None  # until the agent was quieter
    stop_ms: float | None = None  # until it was silent, if it yielded
    outcome: str = ""  # the floor's reason


class OverlapTracker:
    """Reads a call's events, and times each overlap from the floor's decisions."""

    def __init__(self) -> None:
        self._state = "idle"
        self._onset = 0.0
        self._open: Overlap | None = None

    def read(self, event: events.Event) -> Overlap | None:
        """Take the next event. Return an overlap once the floor has decided what it was."""
        if isinstance(event, events.SpeechStarted):
            self._onset = event.since
        if not isinstance(event, events.FloorChanged):
            return None
        before, self._state = self._state, event.state
        if before == "agent" and event.reason in ("speech", "giving way"):
            self._open = Overlap(self._onset, round(1000 * (event.at - self._onset), 1))
        if not (overlap := self._open) or event.state == "ducked":
            return None
        if event.state == "agent" or event.reason == "reply finished":
            overlap.stop_ms = None
        elif overlap.stop_ms is None:
            overlap.stop_ms = round(1000 * (event.at - overlap.since), 1)
        if event.state == "held":
            return None
        overlap.outcome, self._open = event.reason, None
        return overlap
