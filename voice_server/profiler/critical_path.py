"""Explains each turn's gap: of all that overlapped, what the first audio really had to wait for."""

from collections.abc import Sequence
from dataclasses import replace

from voice_server.journal import events, steering
from voice_server.journal.events import Span

STAGES = (
    *("network", "codec", "transport_in", "pause_detection", "end_of_turn", "recognition", "model_wait"),
    *("first_token", "first_clause", "first_audio", "playout"),
)
HANDOVER_SECONDS = 0.015  # work that ends this shortly before the next begins is what that waited for


class TurnTimer:
    """Reads a call's events, and splits each turn's gap among the stages on its critical path."""

    def __init__(self) -> None:
        self.silent_since = 0.0
        self._turn = 0
        self._ended_at = 0.0
        self._is_released = False  # the button has ended the open turn, so its gap counts from then
        self._line_ms = {"network": 0.0, "codec": 0.0}  # what passes outside the server's clock
        self._detection: list[Span] = []  # how the end of speech came to be known
        self._work: list[Span] = []

    def spans_of(self, reply: int) -> list[Span]:
        """Return all that was done for a reply since the caller fell silent, on the critical path or not."""
        wait = Span("end_of_turn", self._pause_detected_at, at=max(self._ended_at, self._pause_detected_at))
        return sorted([*self._detection, wait, *self._work_for(reply)], key=lambda span: span.at)

    @property
    def _pause_detected_at(self) -> float:
        return self._detection[-1].at if self._detection else self.silent_since

    def _work_for(self, reply: int) -> list[Span]:
        """Return a reply's spans, with playout starting no earlier than its audio was ready.

        Playout is released at one moment and gets its audio at another, and begins when it has both.
        """
        spans = [span for span in self._work if span.reply in (None, reply)]
        ready = max((span.at for span in spans if span.stage != "playout"), default=0.0)
        return [
            replace(span, since=max(span.since, ready)) if span.stage == "playout" else span for span in spans
        ]

    def read(self, event: events.Event) -> events.TurnTiming | None:
        """Take the next event. Return the turn's timing when the reply that answers it starts."""
        match event:
            case events.FloorChanged(reason=steering.RELEASED | steering.HELD_TOO_LONG):
                self.silent_since, self._detection, self._work, self._is_released = event.at, [], [], True
            case events.SpeechPaused() if self._is_released:
                self._work = []
            case events.SpeechPaused(since=since):
                arrived = min(since + event.late, event.at)
                self.silent_since, self._work = since, []
                self._detection = [
                    Span("transport_in", since, at=arrived),
                    Span("pause_detection", arrived, at=event.at),
                ]
            case events.TextReceived():
                self.silent_since, self._detection, self._work = event.at, [], []
            case events.LineQuality(round_trip_ms=float(round_trip)):
                self._line_ms["network"] = round_trip
            case events.CallConnected():
                self._line_ms["codec"] = event.codec_ms
            case events.TurnEnded(turn=turn):
                self._turn, self._ended_at, self._is_released = turn, event.at, False
            case events.TurnDropped():
                self._is_released = False
            case Span():
                self._work.append(event)
            case events.ReplyStarted(reply=reply, answers=True):
                seconds = dict.fromkeys(STAGES, 0.0) | {
                    span.stage: span.at - span.since for span in self._detection
                }
                _add_critical_path(seconds, self._work_for(reply), self._pause_detected_at, event.at)
                stages = {stage: round(1000 * length, 1) for stage, length in seconds.items()}
                stages |= self._line_ms
                return events.TurnTiming(self._turn, reply, round(sum(stages.values()), 1), stages)
        return None


def _add_critical_path(seconds: dict[str, float], spans: Sequence[Span], start: float, end: float) -> None:
    """Walk back from the first audio, and add each span that was waited for to its stage in `seconds`.

    Time that no work accounts for was the floor's end-of-turn wait.
    """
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
