"""One training example, and the ways in which a recogniser would write it differently."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from voice_server.understanding.queries import Query, Span


@dataclass(frozen=True)
class Example:
    """A query and its right reading."""

    query: Query
    labels: Sequence[str]  # any of which is right
    spans: Sequence[Span] | None = None  # None if they are not known, or mean nothing for this kind
    weight: float = 1.0


def binary(query: Query, is_so: bool, spans: Sequence[Span] | None = None) -> Example:
    return Example(query, ["yes" if is_so else "no"], spans)


def in_parts(line: str) -> tuple[str, list[Span]]:
    """Return a line without its ` | `, and a span on the first character of each further part."""
    text, *parts = line.split(" | ")
    starts = []
    for part in parts:
        starts.append(Span(len(text) + 1, len(text) + 2))
        text += f" {part}"
    return text, starts


def as_transcribed(example: Example, draw: float) -> Example:
    """Vary the turn's case and punctuation, as recognisers and typists do, by a `draw` from 0 to 1."""
    query = example.query
    if query.kind in ("agent", "parameter", "instruction"):
        return example
    if draw > 0.25:
        is_open = query.text[-1:].isalnum() and draw > 0.5
        asks = re.match(r"(?i)(wh\w+|how|can|could|do|does|is|are|will|would)\b", query.text)
        return replace(example, query=replace(query, text=query.text + ("?" if asks else ".") * is_open))
    text = query.text.lower() if draw < 0.18 and query.text.isascii() else query.text
    is_doubt = query.kind == "confirm" and "yes" not in example.labels  # "Yes?" is no "yes"
    marks = r"[,.!](?=\s|$)" if is_doubt else r"[,.!?](?=\s|$)"
    dropped = [found.start() for found in re.finditer(marks, text)] if draw > 0.06 else []

    def moved(place: int) -> int:
        return place - sum(each < place for each in dropped)

    spans = example.spans
    if spans and query.kind != "fact":
        spans = [replace(span, start=moved(span.start), end=moved(span.end)) for span in spans]
    text = "".join(character for place, character in enumerate(text) if place not in dropped)
    return replace(example, query=replace(query, text=text or query.text), spans=spans)
