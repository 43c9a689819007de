"""How likely it is, from the words, that a caller who has paused has more to say."""

import re

UNFINISHED = frozenset(
    ["um", "uh", "er", "erm", "hmm", "and", "but", "or", "so", "because", "if", "the", "a", "an", "my", "your", "our", "their", "to", "of", "for", "with", "from", "at", "about", "is", "are", "was", "i", "i'm", "i'd", "dot"]
)


def doubt(text: str) -> float:
    words = re.findall(r"[\w']+", text.lower())
    if not words:
        return 0.0
    if text.endswith("?"):
        return 0.0
    if words[-1] in UNFINISHED or text.endswith(("...", ",", "-")):
        return 1.0
    return 0.2 if text.endswith((".", "!", "。")) else 0.6
