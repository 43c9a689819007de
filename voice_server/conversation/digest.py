"""What is kept of turns that no longer fit the model: the caller's own sentences, so nothing is made up."""

import re
from collections.abc import Iterable, Sequence

from voice_server.conversation.lines import Line

HEADING = "(Earlier in this call I said: {})"
ABOUT_ME = re.compile(r"\b(my|i'm|i am|i have|i live|we're|we are|call me)\b", re.IGNORECASE)
DETAIL = re.compile(r"\d|@|\w (?!I\b)[A-Z]")  # a number, an address or a name


def digest(turns: Sequence[Line], room_bytes: int) -> tuple[str, list[Line]]:
    """Return a note of the sentences that fit, and the turns that they are from.

    Details about the caller come first, then others, newest first. Any room that is left goes to the
    statements of those turns that no summary covers yet, oldest first.
    """
    sentences = _sentences(turns)
    worth = {text: bool(ABOUT_ME.search(text)) + bool(DETAIL.search(text)) for text in sentences}
    kept, room_bytes = set(), room_bytes - len(HEADING)
    details = [text for text in sorted(sentences, key=worth.__getitem__)[::-1] if worth[text]]
    unsummarised = _sentences(turn for turn in turns if not turn.summarised)
    statements = [text for text in unsummarised if not text.endswith(("?", "？"))]
    for text in dict.fromkeys([*details, *statements]):
        if (size := len(text.encode(errors="replace")) + 1) <= room_bytes:
            kept.add(text)
            room_bytes -= size
    used = {text: turn for text, turn in sentences.items() if text in kept}
    return HEADING.format(" ".join(used)) if used else "", list(dict.fromkeys(used.values()))


def _sentences(turns: Iterable[Line]) -> dict[str, Line]:
    """Return each sentence, with the first turn that has it."""
    sentences: dict[str, Line] = {}
    for turn in turns:
        for part in re.split(r"(?<=[.?!。？！])\s+", turn.text):
            sentences.setdefault(part, turn)
    return sentences
