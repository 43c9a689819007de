"""Counts the words in which a transcript differs from what was said."""

import re
from collections.abc import Sequence

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
FILLERS = ("um", "uh", "er", "ah", "hmm")


def spoken_words(text: str) -> list[str]:
    """Return the words in lower case, with each digit as a word, and no punctuation or bracketed marks."""
    text = re.sub(r"\[.*?\]|<.*?>", " ", text.lower().replace("’", "'"))
    return re.findall(r"(?:[^\W_]|')+", re.sub(r"\d", lambda digit: f" {DIGITS[int(digit[0])]} ", text))


def plain_words(text: str) -> list[str]:
    """Return the spoken words that are scored, which leaves out fillers."""
    return [word for word in spoken_words(text) if word not in FILLERS]


def word_errors(said: Sequence[str], understood: Sequence[str]) -> int:
    """Return the fewest substitutions, deletions and insertions that turn `said` into `understood`."""
    row = list(range(len(understood) + 1))
    for count, word in enumerate(said, 1):
        above, row = row, [count]
        for place, other in enumerate(understood):
            row.append(min(above[place] + (word != other), above[place + 1] + 1, row[-1] + 1))
    return row[-1]
