"""Derives a call's transcript, outcome and use of providers from its journal."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from voice_server.call_info import CallOutcome
from voice_server.journal import authoring, events

OUTCOMES: dict[str, CallOutcome] = {
    events.CALLER_HUNG_UP: "caller_hung_up",
    events.CALLER_LEFT: "caller_hung_up",
    events.CLIENT_CLOSED: "caller_hung_up",
    events.AGENT_HUNG_UP: "agent_hung_up",
    events.NOBODY_SPOKE: "agent_hung_up",
    events.TRANSFERRED: "transferred",
    events.TIME_UP: "time_limit",
    events.LINE_LOST: "line_lost",
}
WITH_WORDS = {
    *(events.TextReceived, events.TurnEnded, authoring.TurnRewritten, events.TurnReopened),
    *(events.ReplyEnded, events.CallEnded),
}
USAGE_UNITS = ("input_tokens", "cached_tokens", "output_tokens", "audio_seconds", "characters")


def usage_in(journal: Iterable[events.Event]) -> Iterator[events.Usage]:
    for event in journal:
        if isinstance(event, events.Usage):
            yield event
        elif isinstance(event, events.CallEnded):
            yield from (events.Usage(**fields) for fields in event.last_usage)


def total_usage(journal: Iterable[events.Event]) -> list[dict[str, Any]]:
    """Return what each role has used of each model. A total is `estimated` if any part of it is."""
    parts: dict[tuple[str, str], list[events.Usage]] = {}
    for usage in usage_in(journal):
        parts.setdefault((usage.role, usage.model), []).append(usage)
    return [
        {"role": role, "model": model}
        | {unit: round(sum(getattr(each, unit) for each in used), 3) for unit in USAGE_UNITS}
        | {"estimated": any(each.estimated for each in used)}
        for (role, model), used in parts.items()
    ]


def outcome_of(journal: Sequence[events.Event]) -> CallOutcome:
    last = journal[-1] if journal else None
    return OUTCOMES.get(last.reason, "failed") if isinstance(last, events.CallEnded) else "failed"


def transcript_of(journal: Iterable[events.Event]) -> list[dict[str, str]]:
    """Return all that was said and heard, with the words of any turn that the end of the call overtook."""
    lines: dict[tuple[str, int], str] = {}
    untaken: dict[int, str] = {}  # by the number of its event
    numbers = defaultdict[str, deque[int]](deque)  # of each text in `untaken`
    for number, event in enumerate(journal):
        if type(event) not in WITH_WORDS:  # far quicker than to try each case
            continue
        match event:
            case events.TextReceived(text=text) | events.CallEnded(last_words=text):
                untaken[number] = text
                numbers[text].append(number)
            case events.TurnEnded(turn=turn, text=text):
                lines["user", turn] = text
                if event.source == "text" and numbers.get(text):
                    del untaken[numbers[text].popleft()]
            case authoring.TurnRewritten(turn=turn, text=text):
                lines["user", turn] = text
            case events.TurnReopened(turn=turn):
                lines.pop(("user", turn), None)
            case events.ReplyEnded(reply=reply, heard=heard):
                lines["assistant", reply] = heard
    said = [(role, text) for (role, _), text in lines.items()] + [("user", text) for text in untaken.values()]
    return [{"role": role, "content": text.strip()} for role, text in said if text.strip()]
