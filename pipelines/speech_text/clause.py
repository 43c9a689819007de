"""Reply text in its two forms: as it is recorded and as it is said."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Word:
    """A word, or an expression such as "$5 million" that must be said in one piece."""

    written: str
    """For the transcript and history, with its punctuation and leading space or line break."""

    spoken: str
    """For the synthesiser, with its punctuation and no outer spaces."""


@dataclass(frozen=True, slots=True)
class Clause:
    """What the synthesiser gets in one request. It always has something to say."""

    words: tuple[Word, ...]

    @property
    def written(self) -> str:
        return "".join(word.written for word in self.words)

    @property
    def spoken(self) -> str:
        return " ".join(word.spoken for word in self.words)
