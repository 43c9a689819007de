"""Reply text in its two forms, as it is recorded and as it is said, and the agent's own pronunciations."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from voice_server.languages.cues import UNSPACED

_BETWEEN_CHARACTERS = re.compile(rf"(?<=\w)(?={UNSPACED})")


@dataclass(frozen=True, slots=True)
class Word:
    """A word, or an expression such as "$5 million" that must be said in one piece."""

    written: str
    """For the transcript and history, with its punctuation and leading space or line break."""

    spoken: str
    """For the synthesiser, with its punctuation and no outer spaces."""

    @property
    def pieces(self) -> list[str]:
        """The parts between which playback may be cut: the word, or each character of an unspaced script."""
        return _BETWEEN_CHARACTERS.split(self.written)


@dataclass(frozen=True, slots=True)
class Clause:
    """The words that the synthesiser gets in one request. There is always something to say in them."""

    words: tuple[Word, ...]

    @property
    def written(self) -> str:
        return "".join(word.written for word in self.words)

    @property
    def spoken(self) -> str:
        return " ".join(word.spoken for word in self.words)

    @property
    def pieces(self) -> list[str]:
        return [piece for word in self.words for piece in word.pieces]


def pronounced(clause: Clause, vocabulary: Sequence[str] | Mapping[str, str | None]) -> Clause:
    """Return the clause with the vocabulary's respellings in its spoken form.

    An entry of several words is said at its first word, and the others take no time.
    """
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


def spaced(sentence: list[Clause], *, after_words: bool) -> list[Clause]:
    """Return a sentence with a space before it if it follows another, and else with none."""
    if not sentence:
        return []
    first, *others = sentence[0].words
    written = first.written.lstrip()
    if after_words:
        written = first.written if written != first.written else f" {written}"
    return [Clause((replace(first, written=written), *others)), *sentence[1:]]
