"""Parses stored events. A journal may be from another version, or cut off by a crash."""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from voice_server.journal import asking, authoring, steering  # noqa: F401 (their events are stored too)
from voice_server.journal.events import Event

LONGEST_CALL_SECONDS = 30 * 86400


def read_journal(lines: Iterable[str]) -> tuple[list[Event], int]:
    """Return the events, and how many lines could not be read. Unknown types and fields are passed over."""
    journal, broken = [], 0
    for line in filter(str.strip, lines):
        try:
            fields = json.loads(line, parse_constant=_refuse)
            if reader := _readers().get(fields["type"]):
                if not 0 <= (event := reader.validate_python(fields)).at < LONGEST_CALL_SECONDS:
                    raise ValueError(event.at)
                journal.append(event)
        except (ValueError, ValidationError, KeyError, TypeError, RecursionError):
            broken += 1
    return journal, broken


def events_in(lines: Iterable[str]) -> Iterator[Event]:
    """Yield the events that can be read, parsing each only when it is asked for."""
    for line in lines:
        yield from read_journal([line])[0]


@cache
def _readers() -> dict[str, TypeAdapter[Any]]:
    return {kind.type: TypeAdapter(kind) for kind in Event.__subclasses__()}


def _refuse(constant: str) -> None:
    raise ValueError(constant)
