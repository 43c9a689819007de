"""Explains each turn's gap: of all that overlapped, what the first audio really had to wait for."""

from collections.abc import Sequence
from dataclasses import replace

from voice_server.journal import events
from voice_server.journal.events import Span

STAGES = (
    *("network", "codec", "transport_in", "pause_detection", "end_of_turn", "recognition", "model_wait"),
    *("first_token", "first_clause", "first_audio", "playout"),
)
HANDOVER_SECONDS = 0.015  # work that ends this shortly before the next begins is what that waited for


class TurnTimer:
    def __init__(self) -> None:
        self.silent_since = 0.0
        self._turn = 0
        self._ended_at = 0.0
        self._line_ms = {"network": 0.0, "codec": 0.0}  # what passes outside the server's clock
        self._noticing: list[Span] = []  # how the end of speech came to be known
        self._work: list[Span] = []

    def spans_of(self, reply: int) -> list[Span]:
        """All that was done for a reply since the caller fell silent, on the critical path or not."""
        wait = Span("end_of_turn", self._noticed, at=max(self._ended_at, self._noticed))
        return sorted([*self._noticing, wait, *self._work_for(reply)], key=lambda span: span.at)

    @property
    def _noticed(self) -> float:
        return self._noticing[-1].at if self._noticing else self.silent_since

    def _work_for(self, reply: int) -> list[Span]:
        """Playout is released at one moment and gets its audio at another, and begins when it has both."""
        spans = [span for span in self._work if span.reply in (None, reply)]
        ready = max((span.at for span in spans if span.stage != "playout"), default=0.0)
        return [
            replace(span, since=max(span.since, ready)) if span.stage == "playout" else span for span in spans
        ]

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
                self._line_ms["network"] = round_trip
            case events.CallConnected():
                self._line_ms["codec"] = event.codec_ms
            case events.TurnEnded(turn=turn):
                self._turn, self._ended_at = turn, event.at
            case Span():
                self._work.append(event)
            case events.ReplyStarted(reply=reply, answers=True):
                seconds = dict.fromkeys(STAGES, 0.0) | {
                    span.stage: span.at - span.since for span in self._noticing
                }
                _charge(seconds, self._work_for(reply), self._noticed, event.at)
                stages = {stage: round(1000 * length, 1) for stage, length in seconds.items()}
                stages |= self._line_ms
                return events.TurnTiming(self._turn, reply, round(sum(stages.values()), 1), stages)
        return None


def _charge(seconds: dict[str, float], spans: Sequence[Span], start: float, end: float) -> None:
    """Walks back from the first audio. Where no work was being waited for, the floor's timer was."""
    left = sorted(spans, key=lambda span: span.at)
    while left and end > start and left[-1].at >= end - HANDOVER_SECONDS:
        span = left.pop()
        began = min(max(span.since, start), end)
        queued = min(span.queued, end - began)
        seconds["model_wait"] += queued
        seconds[span.stage] = seconds.get(span.stage, 0.0) + end - began - queued
        end = began
        left = [other for other in left if other.at <= end + HANDOVER_SECONDS]
    seconds["end_of_turn"] += max(end - start, 0)
