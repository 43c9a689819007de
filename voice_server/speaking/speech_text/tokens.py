"""Classes of punctuation, and the tokeniser that cuts clean text into tokens."""

import re
import unicodedata
from dataclasses import dataclass

import emoji

STOPS = ".!?…。！？؟।"
PAUSES = ",;:—–，、；：،"
CLOSER_OF = dict(zip("([{\"'“‘«「『（", ")]}\"'”’»」』）", strict=True))
OPENERS = "".join(CLOSER_OF) + "¿¡"
CLOSERS = "".join(CLOSER_OF.values())

# Emoji go character by character, so that a sequence split across deltas needs no look-ahead.
_EMOJI_PARTS = frozenset(char for sequence in emoji.EMOJI_DATA for char in sequence if not char.isascii())
_EMOJI_PARTS |= {"\ufe0e"}
_JOINER = "\u200d"  # also an ordinary part of Persian and Indic words
_ALWAYS_FINAL = "?!。！？؟।—，、；："
_LINK = re.compile(r"://|^\W*(?:www\.|(?:https?|ftp|mailto):)|\.[a-z]{2,6}/")
_JOINED_SENTENCE = re.compile(r"(?:(?<=[a-z]{2}\.)|(?<=[\d%)\"”]\.)|(?<=\.[)\"”])|(?<=\.\.\.))(?=[A-Z])")
_LONGEST_TOKEN = 100
_LONGEST_LINK = 400
_DEEPEST_NESTING = 8


def ends_with(text: str, marks: str) -> bool:
    """Return whether `text` ends in one of `marks`, looking past closing quotes and brackets."""
    return text.rstrip(CLOSERS).endswith(tuple(marks))


def is_speakable(text: str) -> bool:
    return any(map(str.isalnum, text))


@dataclass(frozen=True, slots=True)
class Token:
    """A word with its punctuation, or an expression of several words."""

    gap: str  # what came before it: "", " " or "\n"
    text: str
    following: str = ""  # the next token on its line, where the reading of a number depends on it


class Tokeniser:
    """Cuts text into tokens at the earliest character that shows one is complete, and drops emoji."""

    def __init__(self) -> None:
        self._gap = ""
        self._text = ""
        self._awaited_closers = ""
        self._awaits_only_closers = False
        self._after_emoji = False
        self._opens_sentence = True

    @property
    def partial(self) -> str:
        """The token still arriving."""
        return self._text

    def push(self, char: str) -> list[Token]:
        """Take one character, and return the tokens that it completes."""
        if char.isspace():
            return self._push_space(char)
        if char in _EMOJI_PARTS and (char != _JOINER or self._after_emoji):
            self._after_emoji = True
            return self.cut()
        if unicodedata.category(char) in ("Cc", "Cs"):
            return []
        if len(self._text) >= _LONGEST_LINK:
            return []  # only a link grows this long, and only its host is said
        tokens = self.cut() if self._ends_before(char) else []
        if self._after_emoji:
            self._close_emoji_gap(char)
        self._track_enclosure(char)
        self._text += char
        self._awaits_only_closers = self._awaits_only_closers or self._is_final(char)
        self._after_emoji = False
        if self._awaits_only_closers and not self._awaited_closers:
            tokens += self.cut()
        return tokens

    def cut(self) -> list[Token]:
        """Take the partial token as complete."""
        gap, text = self._gap, self._text
        if not text:
            return []
        self._gap = self._text = ""
        self._awaits_only_closers = False
        self._opens_sentence = ends_with(text, STOPS)
        if text.rstrip(STOPS + PAUSES).endswith(("'", "’")):
            self._awaited_closers = self._awaited_closers.rstrip("'’")
        elif text[0] == '"' and not text.strip(CLOSERS + STOPS + PAUSES):
            self._awaited_closers = self._awaited_closers.removesuffix('"')  # a stray closer opens nothing
        if "." not in text or "@" in text or _LINK.search(text):
            return [Token(gap, text)]
        first, *joined = _JOINED_SENTENCE.split(text)
        return [Token(gap, first), *(Token("", part) for part in joined)]

    def _push_space(self, char: str) -> list[Token]:
        tokens = self.cut()
        self._gap = "\n" if "\n" in (char, self._gap) else " "
        if char == "\n":
            self._awaited_closers = ""
            self._opens_sentence = True
        return tokens

    def _ends_before(self, char: str) -> bool:
        text = self._text
        if self._awaits_only_closers and (char not in CLOSERS + STOPS or len(text) >= _LONGEST_TOKEN):
            return True
        if len(text) >= _LONGEST_TOKEN:
            return not _LINK.search(text, 0, _LONGEST_TOKEN)
        if not (char.isupper() and _JOINED_SENTENCE.match(text + char, len(text))):
            return False
        # "John.S" in mid-sentence may be the start of an e-mail address, which only its end will show.
        may_be_address = "@" in text or (text[0].isupper() and not self._opens_sentence)
        return not may_be_address and not _LINK.search(text)

    def _is_final(self, char: str) -> bool:
        """Return whether `char`, just added, ends the token whatever follows."""
        if char in _ALWAYS_FINAL:
            may_be_operator = self._text == "!" and not self._after_emoji
            return not may_be_operator and not _LINK.search(self._text)
        # After a digit these may be part of "1,000" or "3:30".
        return char in ",:;" and self._text[-2:-1].isalpha() and not _LINK.search(self._text)

    def _track_enclosure(self, char: str) -> None:
        is_apostrophe = char in "'’" and self._text[-1:].isalnum()
        if self._awaited_closers.endswith(char) and not is_apostrophe:
            self._awaited_closers = self._awaited_closers[:-1]
        elif char in CLOSER_OF and not (char in "\"'" and self._text.strip(OPENERS)):
            self._awaited_closers = (self._awaited_closers + CLOSER_OF[char])[-_DEEPEST_NESTING:]

    def _close_emoji_gap(self, char: str) -> None:
        """Leave the spacing that the text would have had without the emoji."""
        if self._gap != "\n" and char in STOPS + ",;:)":
            self._gap = ""
        elif char.isascii() and char.isalnum():
            self._gap = self._gap or " "
