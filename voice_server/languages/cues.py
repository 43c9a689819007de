"""The few phrases whose meaning needs no model. A list decides only when it accounts for the whole turn."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

# Chinese and Japanese have no spaces, so there each character is taken for a word.
UNSPACED = "[\u3040-\u30ff\u3400-\u9fff]"
LONGEST_TURN = 200  # characters; it bounds the cost of matching


class Cues:
    """One language's lists of whole phrases."""

    def __init__(self, lists: Mapping[str, Sequence[str]]) -> None:
        spread = re.compile(f"(?<={UNSPACED})(?={UNSPACED})")
        self._lists = {
            name: re.compile(rf"(?<![\w'])(?:{spread.sub(' ', '|'.join(patterns))})(?![\w'])")
            for name, patterns in lists.items()
        }

    def answer_in(self, text: str, *, bare: bool = False) -> Literal["yes", "no"] | None:
        """Return the answer of a turn that is only yeses or only noes, and courtesy. `bare` allows one."""
        if has_question_mark(text):
            return None
        yeses, noes = self._count("yes", text), self._count("no", text)
        return None if bare and yeses + noes > 1 else "yes" if yeses else "no" if noes else None

    def steering_in(self, text: str) -> Literal["cancel", "cancel all", "status"] | None:
        """Return what a turn asks of a running task, if it is a stock phrase and courtesy."""
        if self._count("cancel_all", text):
            return "cancel all"
        return "cancel" if self._count("cancel", text) else "status" if self._count("status", text) else None

    def is_courtesy(self, text: str) -> bool:
        return bool(self._count("courtesy", text))

    def _count(self, name: str, text: str) -> int:
        """Return how many phrases of a list the turn is made of, or 0 if it has other words."""
        if len(text) > LONGEST_TURN:
            return 0
        rest, count = self._lists[name].subn("", plain(text))
        return 0 if self._lists["courtesy"].sub("", rest).strip() else count


def shared_words(one: str, other: str) -> int:
    """Count the numbers and the words of over three letters that two texts have in common."""
    telling = {word for word in plain(one).split() if len(word) > 3 or word.isdigit()}
    return len(telling.intersection(plain(other).split()))


def has_question_mark(text: str) -> bool:
    return "?" in text or "？" in text


def plain(text: str) -> str:
    """Return the words in lower case, with single spaces and no punctuation."""
    spread = re.sub(f"({UNSPACED})", r" \1 ", text.lower().replace("’", "'"))
    return " ".join(re.findall(r"[\w']+", spread))
