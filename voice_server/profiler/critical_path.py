"""Explains each turn's gap: of all that overlapped, what the first audio really had to wait for."""

from collections.abc import Sequence

from voice_server.journal import events
from voice_server.journal.events import Span

STAGES = (
    *("network", "transport_in", "pause_detection", "end_of_turn", "recognition", "model_wait"),
    *("first_token", "first_clause", "first_audio", "playout"),
)
HANDOVER_SECONDS = 0.015  # work that ends this shortly before the next begins is what that waited for


class TurnTimer:
    def __init__(self) -> None:
        self.silent_since = 0.0
        self._turn = 0
        self._round_trip_ms = 0.0
        self._noticing: list[Span] = []  # how the end of speech came to be known
        self._work: list[Span] = []

    def spans_of(self, reply: int | None) -> list[Span]:
        """All that was done for a reply since the caller fell silent, on the critical path or not."""
        return [*self._noticing, *(span for span in self._work if span.reply in (None, reply))]

    def read(self, event: events.Event) -> events.TurnTiming | None:
        match event:
            case events.SpeechPaused(since=since):
                arrived = min(since + event.late, event.at)
                self.silent_since, self._work = since, []
                self._noticing = [
                    Span("transport_in", since, at=arrived),
                    Span("pause_detection", arrived, at=event.at),
                ]
            case events.TextReceived():
                self.silent_since, self._noticing, self._work = event.at, [], []
            case events.LineQuality(round_trip_ms=float(round_trip)):
                self._round_trip_ms = round_trip
            case events.TurnEnded(turn=turn):
                self._turn = turn
            case Span():
                self._work.append(event)
            case events.ReplyStarted(reply=reply, answers=True):
                seconds = dict.fromkeys(STAGES, 0.0) | {
                    span.stage: span.at - span.since for span in self._noticing
                }
                noticed = self._noticing[-1].at if self._noticing else self.silent_since
                _charge(seconds, self.spans_of(reply)[len(self._noticing) :], noticed, event.at)
                stages = {stage: round(1000 * length, 1) for stage, length in seconds.items()}
                stages["network"] = self._round_trip_ms
                return events.TurnTiming(self._turn, reply, round(sum(stages.values()), 1), stages)
        return None


def _charge(seconds: dict[str, float], spans: Sequence[Span], start: float, end: float) -> None:
    """Walks back from the first audio. Where no work was being waited for, the floor's timer was."""
    left = sorted(spans, key=lambda span: span.at)
    while left and end > start and left[-1].at >= end - HANDOVER_SECONDS:
        span = left.pop()
        # Playout is released at one moment and gets its audio at another, and needs both.
        began = max(span.since, start, *(other.at for other in left if span.stage == "playout"))
        began = min(began, end)
        queued = min(span.queued, end - began)
        seconds["model_wait"] += queued
        seconds[span.stage] = seconds.get(span.stage, 0.0) + end - began - queued
        end = began
        left = [other for other in left if other.at <= end + HANDOVER_SECONDS]
    seconds["end_of_turn"] += max(end - start, 0)
