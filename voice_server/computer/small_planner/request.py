"""The caller's request with their corrections worked in, and how relevant a page's texts are to it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import log

from text_to_num import alpha2digit

from voice_server.computer.planner import keywords
from voice_server.engines.protocols import Embedder
from voice_server.tasks.driver_context import DriverContext
from voice_server.tools.threads import in_thread

MOST_EMBEDDED = 120
ASKING_FOR = re.compile(r"^((please|can you|could you|find( out)?|look up|check|tell me),? )+", re.IGNORECASE)
REWRITE = "Rewrite the request so that it includes the correction. Keep its other words."
SCHEMA = {
    "type": "object",
    "properties": {"corrected_request": {"type": "string"}},
    "required": ["corrected_request"],
}


@dataclass(frozen=True)
class Request:
    """What the caller wants, as one text with its numbers in digits."""

    text: str
    embedder: Embedder | None
    utterances: int = 1  # how many of the caller's it is made from

    @classmethod
    def first(cls, said: str, embedder: Embedder | None) -> "Request":
        """Make a request from the caller's first words."""
        return cls(_in_digits(ASKING_FOR.sub("", said)), embedder)

    def extended(self, said: str) -> "Request":
        """Return the request with `said` added at its end."""
        return Request(f"{self.text} {_in_digits(said)}", self.embedder, self.utterances + 1)

    async def corrected(self, correction: str, driver: DriverContext) -> "Request":
        """Return the request as the model rewrites it for a correction.

        Forms are filled in from the request, so words that the caller never said are dropped. If the model
        ignores the correction, it is added at the end instead.
        """
        verdict = await driver.judge(REWRITE, f"Request: {self.text}\nCorrection: {correction}", SCHEMA)
        extended = self.extended(correction)
        said = keywords(extended.text)
        text = re.sub(
            r"[^\W_]+",
            lambda word: word[0] if keywords(word[0]) <= said else "",
            _in_digits(str(verdict.get("corrected_request", ""))),
        )
        if keywords(text) <= keywords(self.text):
            return extended
        return Request(text, self.embedder, extended.utterances)

    async def scores(self, texts: Sequence[str]) -> list[float]:
        """Return each text's relevance to the request, from 0 to about 1."""
        return await in_thread(lambda: _scores(self.text, texts, self.embedder))


def _in_digits(text: str) -> str:
    return str(alpha2digit(text, "en", threshold=1.5))


def _scores(request: str, texts: Sequence[str], embedder: Embedder | None) -> list[float]:
    """Score each text by the keywords that it shares, rare ones most, and by its embedding."""
    wanted, each = keywords(request), [keywords(text) for text in texts]
    counts = Counter(word for words in each for word in words & wanted)
    weights = {word: log(2 + len(texts) / (1 + counts[word])) if counts[word] else 1.0 for word in wanted}
    shares = [sum(weights[word] for word in words & wanted) / (sum(weights.values()) or 1) for words in each]
    found = list(shares)
    if embedder:
        found = [share / 2 for share in shares]
        for index in sorted(range(len(texts)), key=lambda index: -shares[index])[:MOST_EMBEDDED]:
            found[index] += embedder.nearest(request, [texts[index]]) / 2
    return found
