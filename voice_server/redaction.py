"""Removes secrets from text for a log or a journal, since providers quote keys in their errors."""

import re
from collections.abc import Iterable

from voice_server.cards import mask_cards

HIDDEN = "[secret]"
SHORTEST = 6  # a shorter one would match ordinary words
_BY_SHAPE = re.compile(r"\b(?:vt_|ek_)[\w-]{20,}|(?<=://)[^\s/@:]*:[^\s/@]+(?=@)")
_known: set[str] = set()


def keep_secret(values: Iterable[str]) -> None:
    """Register values that `redacted` must hide from now on."""
    _known.update(value for value in values if len(value) >= SHORTEST)


def redacted(text: str) -> str:
    """Return the text with registered secrets, tokens, passwords in URLs and card numbers hidden."""
    # In one pass that also takes the mask itself, so that a secret such as "secret" is not found inside it.
    text = re.sub("|".join(map(re.escape, sorted({HIDDEN, *_known}, key=len, reverse=True))), HIDDEN, text)
    return str(mask_cards(_BY_SHAPE.sub(HIDDEN, text)))
