"""Has the author's own words said as the author wishes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from .clause import Clause


def pronounced(clause: Clause, vocabulary: Sequence[str] | Mapping[str, str | None]) -> Clause:
    """An entry of several words is said at its first, and the others take no time."""
    if not isinstance(vocabulary, Mapping) or not any(vocabulary.values()):
        return clause
    words = list(clause.words)
    for entry, said in vocabulary.items():
        count, pattern = (
            len(entry.split()),
            re.compile(rf"(?i)(?<!\w){re.escape(' '.join(entry.split()))}(?!\w)"),
        )
        for start in range(len(words) - count + 1 if said else 0):
            run = words[start : start + count]
            written = " ".join(word.written.strip() for word in run)
            if said and run[0].spoken and (found := pattern.search(written)):
                spoken = written[: found.start()] + said + written[found.end() :]
                words[start : start + count] = [replace(word, spoken="") for word in run]
                words[start] = replace(run[0], spoken=re.sub(r"[\[\]]", " ", spoken))
    return Clause(tuple(words))
