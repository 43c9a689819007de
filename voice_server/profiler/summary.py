"""Figures over many turns, and what to do about the largest cost."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from voice_server.profiler.profile import Profile, Turn

PERCENTILES = (50, 90, 99)
ADVICE = {
    "network": "no setting governs it: put the server nearer to the caller",
    "codec": "no setting governs it",
    "transport_in": "no setting governs it: packets came late, so look at the line's jitter",
    "pause_detection": "--detector governs it, and it grows when the cores are busy (--max-calls)",
    "end_of_turn": "--eagerness governs it: a higher one answers sooner, and cuts off more callers",
    "recognition": "--recogniser-model governs it",
    "model_wait": "models queued behind other work: lower --max-calls, or add cores",
    "on_turn": "that is the agent's own on_turn hook",
    "retrieval": "--embedder governs it, and the number of documents",
    "routing": "the number of tools governs it, and the speed of the disk under --data-dir",
    "first_token": "--llm-url and --llm-model govern it, and the length of the prompt (--llm-context-tokens)",
    "first_clause": "--llm-model governs it, by how fast it writes",
    "audio_model": "the model at --audio-model-url governs it",
    "first_audio": "--voice and --synthesiser govern it",
    "playout": "no setting governs it: audio was held for a sound on the line, or the event loop lagged",
    "client_buffer": "no setting governs it: the caller's browser buffers more on a jittery line",
}
CASCADE_ADVICE = {
    "end_of_turn": "--silence-timeout governs it, and --pipeline duplex works during the wait",
    "first_clause": "--pipeline governs it: cascade waits for the whole reply",
    "first_audio": "--pipeline governs it: cascade makes all of the audio first",
}


def percentile(values: Sequence[float], rank: float) -> float | None:
    """Return a percentile, or None if there are no values or it falls on infinity, which means "never"."""
    if not values:
        return None
    ordered, place = sorted(values), (len(values) - 1) * rank / 100
    low, high = ordered[math.floor(place)], ordered[math.ceil(place)]
    return None if math.isinf(high) else round(low + (high - low) * (place % 1), 1)


def summary_of(profiles: Sequence[Profile]) -> dict[str, Any]:
    """Return percentiles, counts and advice over calls. An unanswered turn counts as the slowest."""
    turns = [turn for profile in profiles for turn in profile.turns]
    answered = [turn for turn in turns if turn.outcome == "answered"]
    overlaps = [overlap for profile in profiles for overlap in profile.overlaps]
    work = [interval for profile in profiles for interval in profile.work]
    stages = dict.fromkeys(stage for turn in answered for stage in turn.stages)
    worst = [item for profile in profiles for item in profile.worst_ms.items()]
    return {
        "calls": len(profiles),
        "turns": dict.fromkeys(("answered", "unanswered", "cut off"), 0)
        | Counter(turn.outcome for turn in turns),
        "gap_ms": _percentiles(
            math.inf if turn.gap_ms is None else turn.gap_ms for turn in turns if turn.outcome != "cut off"
        ),
        "stages_ms": {
            stage: _percentiles(turn.stages.get(stage, 0.0) for turn in answered) for stage in stages
        },
        "other_ms": {
            "hush": _percentiles(overlap.hush_ms for overlap in overlaps),
            "stop": _percentiles(overlap.stop_ms for overlap in overlaps),
            **{
                name: _percentiles(1000 * (each.until - each.since) for each in work if each.name == name)
                for name in ("reasoner", "tool")
            },
        },
        "counts": dict(sum((Counter(profile.counts) for profile in profiles), Counter())),
        "worst_ms": dict(sorted(worst, key=lambda item: item[1])),
        "advice": advice_on(answered, cascade=all(profile.pipeline == "cascade" for profile in profiles)),
    }


def advice_on(turns: Sequence[Turn], *, cascade: bool) -> str:
    """Return a sentence that names the turns' largest cost, and the setting that governs it."""
    totals: dict[str, float] = {}
    for turn in turns:
        for stage, milliseconds in turn.stages.items():
            totals[stage] = totals.get(stage, 0.0) + milliseconds
    if not any(totals.values()):
        return "No turn was answered, so there is no gap to explain."
    stage = max(totals, key=totals.__getitem__)
    remedy = (ADVICE | (CASCADE_ADVICE if cascade else {})).get(stage, "a plug-in reports it")
    mean, share = totals[stage] / len(turns), totals[stage] / sum(totals.values())
    size = f"{mean:.0f} ms a turn and {share:.0%} of the gap"
    return f"The largest cost is {stage.replace('_', ' ')}, {size}; {remedy}."


def _percentiles(values: Iterable[float | None]) -> dict[str, float | None]:
    known = [value for value in values if value is not None]
    return {"n": len(known)} | {f"p{rank}": percentile(known, rank) for rank in PERCENTILES}
