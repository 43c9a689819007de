"""A screen as a numbered list, cut to a budget."""

from collections.abc import Sequence

from voice_server.computer.minds.relevance import keywords
from voice_server.computer.screen import Item, Screen

MOST_OPTIONS = 20
NEIGHBOURS = 2


def line_for(number: int, item: Item) -> str:
    """Quoted, so that nothing on a page can pass for a line of the prompt."""
    parts = [f"[{number}] {item.role} {item.name!r}", *item.states]
    if item.value:
        parts.append(f"= {item.value!r}")
    if item.options:
        parts.append(f"of {list(item.options[:MOST_OPTIONS])}")
    if item.url:
        parts.append(f"to {item.url[:120]!r}")
    return " ".join(parts)


def shown(screen: Screen, wanted: str, characters: int) -> list[tuple[int, Item]]:
    """If not all fit: those with wanted words and their neighbours, then the first from the top down."""
    words, items = keywords(wanted), screen.items
    hits = [len(words & keywords(item.name)) for item in items]
    order = sorted(range(len(items)), key=lambda index: (-_weight(hits, index), index))
    kept = []
    for index in order:
        if (characters := characters - len(line_for(index + 1, items[index]))) < 0:
            break
        kept.append(index)
    return [(index + 1, items[index]) for index in sorted(kept)]


def listing(screen: Screen, items: Sequence[tuple[int, Item]]) -> str:
    missing = len(screen.items) - len(items)
    lines = [f"Page {screen.title[:120]!r} at {screen.url[:200]!r}", screen.trouble]
    lines += [line_for(*each) for each in items]
    lines.append(f"({missing} more are left out. Use `find`.)" * bool(missing))
    return "\n".join(filter(None, lines))


def _weight(hits: list[int], index: int) -> int:
    return hits[index] + max(hits[max(index - NEIGHBOURS, 0) : index + NEIGHBOURS + 1])
