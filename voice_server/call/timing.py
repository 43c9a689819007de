"""Explains each turn's gap, from the journal alone."""

from collections.abc import Iterable

from voice_server.journal.events import (
    Event,
    ReplyStarted,
    Span,
    SpeechPaused,
    TextReceived,
    TurnEnded,
    TurnTiming,
)

STAGES = ("end_of_turn", "recognition", "model_wait", "first_token", "first_clause", "first_audio", "playout")


class TurnTimer:
    def __init__(self) -> None:
        self._turn = 0
        self._silent_since = 0.0
        self._spans: list[Span] = []

    def read(self, event: Event) -> TurnTiming | None:
        match event:
            case SpeechPaused(since=since) | TextReceived(at=since):
                self._silent_since, self._spans = since, []
            case TurnEnded(turn=turn):
                self._turn = turn
            case Span():
                self._spans.append(event)
            case ReplyStarted(reply=reply, answers=True):
                own = (span for span in self._spans if span.reply in (None, reply))
                stages = critical_path(own, self._silent_since, event.at)
                return TurnTiming(self._turn, reply, round(sum(stages.values()), 1), stages)
        return None


def critical_path(spans: Iterable[Span], start: float, end: float) -> dict[str, float]:
    """Milliseconds by stage. Time that no work explains was spent deciding that the turn was over."""
    seconds = dict.fromkeys(STAGES, 0.0)
    reached = start
    for span in sorted(spans, key=lambda span: span.at):
        until = min(span.at, end)
        if (length := until - max(span.since, reached)) > 0:
            queued = min(span.queued, length)
            seconds["model_wait"] += queued
            seconds[span.stage] = seconds.get(span.stage, 0.0) + length - queued
            reached = until
    seconds["end_of_turn"] += end - start - sum(seconds.values())
    return {stage: round(1000 * length, 1) for stage, length in seconds.items()}
