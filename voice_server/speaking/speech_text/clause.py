"""Reply text in its two forms: as it is recorded and as it is said."""

import re
from dataclasses import dataclass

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
        """Where a cut may fall: in a script with no spaces, after any character."""
        return _BETWEEN_CHARACTERS.split(self.written)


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

    @property
    def pieces(self) -> list[str]:
        return [piece for word in self.words for piece in word.pieces]
