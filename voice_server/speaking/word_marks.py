"""Finds where the written words of a reply end in its audio, from a streaming synthesiser's marks."""

import re
from dataclasses import dataclass

from voice_server.audio.frames import AGENT_RATE
from voice_server.languages.cues import UNSPACED
from voice_server.speaking.speech_text import Clause

QUICK_LETTERS, SLOW_LETTERS = 18, 12  # a second
LETTERS_PER_UNSPACED = 3  # a character of Chinese or Japanese takes about as long as this many


@dataclass(frozen=True)
class _Piece:
    """The part of the spoken text that belongs to one of the utterance's words."""

    said_at: int  # after its last letter
    end: int  # after its punctuation and space


class WordMarks:
    """The spoken text of one reply. It fills `ends`, the utterance's `word_ends`, as that text is voiced.

    Positions in the text are in characters, and positions in the audio are in samples.
    """

    def __init__(self, ends: list[int]) -> None:
        self._ends, self._text, self.letters = ends, "", 0
        self._pieces: list[_Piece] = []
        self._first = len(ends)
        self.sure = 0  # how many pieces have an end that is no estimate
        self._origin = self._latest = (0, 0)  # in the text and the audio: the stream's start, and last mark

    @property
    def unvoiced(self) -> str:
        return self._text[self._latest[0] :]

    def add(self, clause: Clause) -> str:
        """Add a clause, and return the text to write for it."""
        before = len(self._text)
        for word in clause.words:
            start, count = len(self._text), len(word.pieces)
            self._text += f"{word.spoken} " if word.spoken else ""
            for end in (start + len(word.spoken) * index // count for index in range(1, count)):
                self._pieces.append(_Piece(end, end))
            letters = re.sub(r"[\W_]+$", "", word.spoken) or word.spoken
            said_at = start + len(letters) if letters or not self._pieces else self._pieces[-1].said_at
            self._pieces.append(_Piece(said_at, len(self._text)))
        self.letters += _letters(self._text[before:])
        return self._text[before:]

    def mark(self, characters: int, seconds: float) -> None:
        """Take a mark of the current stream. The words since the last one are spread by their length."""
        self._mark(self._origin[0] + characters, self._origin[1] + round(seconds * AGENT_RATE))

    def finish(self, length: int) -> None:
        self._mark(len(self._text), length)

    def estimate(self, length: int) -> None:
        """Give ends, until a mark corrects them, to the words that even slow speech would have reached."""
        start, at = self._latest
        for piece in self._pieces[len(self._ends) - self._first :]:
            end = at + round(_letters(self._text[start : piece.end]) / SLOW_LETTERS * AGENT_RATE)
            if end > length:
                break
            self._ends.append(end)

    def seconds_owed(self, length: int) -> float:
        """Return about how much audio is still to come for the text so far. It errs on the short side."""
        return _letters(self.unvoiced) / QUICK_LETTERS - max(length - self._latest[1], 0) / AGENT_RATE

    def restart(self, at: int) -> None:
        """Note that a new stream takes `unvoiced`, and that its audio begins here."""
        self._origin = self._latest = self._latest[0], at

    def go_back(self, length: int, played: int) -> int:
        """Go back to the last word that is known to be whole, or has been heard.

        Return the length that the audio must be cut to. `unvoiced` is then the text to write again.
        """
        ends = self._ends[self._first :]
        while ends and ends[-1] > (length if len(ends) <= self.sure else played):
            ends.pop()
        self._ends[self._first :], self.sure = ends, len(ends)
        cut = max(ends[-1] if ends else 0, played)
        self._latest = self._pieces[len(ends) - 1].end if ends else 0, cut
        return cut

    def _mark(self, position: int, at: int) -> None:
        start, since = self._latest
        position, at = min(max(position, start), len(self._text)), max(at, since)
        del self._ends[self._first + self.sure :]
        for piece in self._pieces[self.sure :]:
            if piece.said_at > position:
                break
            share = (min(piece.end, position) - start) / (position - start) if position > start else 0
            self._ends.append(since + round((at - since) * share))
            self.sure += 1
        self._latest = position, at


def _letters(text: str) -> int:
    return len(text) + (LETTERS_PER_UNSPACED - 1) * len(re.findall(UNSPACED, text))
