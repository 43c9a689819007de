"""How near a piece of a page is to a request, by its words and by its meaning."""

import re
from collections import Counter
from collections.abc import Sequence
from math import log

from voice_server.engines.protocols import Embedder

COMMON = frozenset(
    re.findall(
        r"\w+",
        "a an the of to in on at for from by with and or is are was were be do does did i me my we our "
        "you your it its this that there what which who when where how much many can could "
        "would will please tell out up about s as if has have get site website page "
        "want like need know",
    )
)
MOST_EMBEDDED = 120
PRICE = re.compile(r"[$£€]\s?(\d[\d,]*\.?\d*)|(\d[\d,]*\.?\d*)\s?(?:euros?|dollars?|pounds?|€)")
CHEAPEST = re.compile(r"\b(cheapest|least expensive|lowest (price|fare))\b", re.IGNORECASE)


def keywords(text: str) -> set[str]:
    words = (word for word in re.findall(r"[^\W_]+", text.lower()) if word not in COMMON)
    return {re.sub(r"(?<=\w{3})(ing|ed|es|s|e)$", "", word) for word in words}


def scores(request: str, texts: Sequence[str], embedder: Embedder | None) -> list[float]:
    """From 0 to about 1. It blocks."""
    wanted, each = keywords(request), [keywords(text) for text in texts]
    counts = Counter(word for words in each for word in words & wanted)
    weights = {word: log(2 + len(texts) / (1 + counts[word])) if counts[word] else 1.0 for word in wanted}
    shares = [sum(weights[word] for word in words & wanted) / (sum(weights.values()) or 1) for words in each]
    found = list(shares)
    if embedder:
        found = [share / 2 for share in shares]
        for index in sorted(range(len(texts)), key=lambda index: -shares[index])[:MOST_EMBEDDED]:
            found[index] += embedder.nearest(request, [texts[index]]) / 2
    if CHEAPEST.search(request):  # no embedding compares numbers
        priced = {i: price for i, text in enumerate(texts) if (price := PRICE.search(text))}
        most = max((shares[index] for index in priced), default=0)
        rivals = {i: float((m[1] or m[2]).replace(",", "")) for i, m in priced.items() if shares[i] == most}
        if rivals:
            found[min(rivals, key=lambda index: rivals[index])] += 0.3
    return found
