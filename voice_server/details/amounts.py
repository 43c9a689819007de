"""Reads a number from a few words, and is the form for a count."""

import re
from decimal import Decimal

from num2words import num2words

from voice_server.details.spelling import SELF_CORRECTION, characters, with_digits

NUMBER = re.compile(r"(?<![\w.])-?[0-9]+(?:,[0-9]{3})*(?:\.[0-9]+)?")
# Counts that are not numerals. Each stands only for the whole of the words.
COUNTS = {
    1: r"an?|(a )?single|once|(just |only )?(me|myself)|on my own",
    2: r"(a )?(couple|pair)( of)?|both( of us)?|twice",
    6: r"half a dozen",
    12: r"(a )?dozen",
}
DICTATED = re.compile(r"(?:(?:[0-9]+|oh?|double|triple|treble)\b[ ,-]*)+")
CENTS = "(?:cents?|pence|p)"
CHANGES_IT = re.compile(
    rf"(?<![a-z])(?:half|quarter|dozen|couple|few|grand|k|minus|negative|not|or|{CENTS})\b"
)
_WORD = "|".join(num2words(number) for number in (*range(20), *range(20, 100, 10))) + "|hundred|thousand"
_RUN = rf"(?:{_WORD})(?:(?:[ -]|(?<=hundred) and | oh | point )(?:{_WORD}))*"
# One number in words, or one amount with its fraction.
SPOKEN_NUMBER = re.compile(
    rf"(?i)\b(?:{_RUN}|[0-9]+)(?: and a half"
    rf"| (?:dollar|pound|euro)s?(?: and)? (?:{_RUN}|[0-9]{{2}}) {CENTS})?\b"
)
LONGEST = 40  # characters of a number


def numbers_in(text: str) -> list[str]:
    """Return the numbers of a text as digits, however they were written."""
    text = re.sub(r"(?i)\ba (?=hundred|thousand|million)", "one ", text)
    return [found.replace(",", "") for found in NUMBER.findall(with_digits(text)) if len(found) <= LONGEST]


def whole_number(words: str) -> int | None:
    """Read words that are one whole number: "412", "four twelve", "four one two" or "a couple"."""
    said = _in_digits(words)
    if count := next(
        (count for count, pattern in COUNTS.items() if re.fullmatch(pattern, words.lower().strip(" .,!?"))),
        None,
    ):
        return count
    if DICTATED.fullmatch(said) and not re.fullmatch(rf"{NUMBER.pattern}|[0-9]+-[0-9]+", said):
        return int(digits) if 0 < len(digits := characters(said, letters=False)) <= LONGEST else None
    number = _single(said)
    return int(number) if number is not None and number % 1 == 0 else None


def amount(words: str) -> Decimal | None:
    """Read words that are one amount: "12.50", "twelve fifty", "twelve dollars fifty" or "two and a half"."""
    said = _in_digits(words).lstrip("$£€")
    if found := re.fullmatch(
        rf"([0-9]{{1,{LONGEST}}})(?: (?:dollar|pound|euro|buck)s?(?: and)?)? ([0-9]{{2}})(?: {CENTS})?", said
    ):
        return Decimal(f"{found[1]}.{found[2]}")
    if found := re.fullmatch(rf"([0-9]{{1,2}}) ?{CENTS}", said):
        return Decimal(found[1]) / 100
    whole, half, _ = said.partition(" and a half")
    if (number := _single(re.sub(r"^an? (?=\w+$)", "1 ", whole))) is not None:
        return number + Decimal("0.5") if half else number
    return None if numbers_in(said) or (count := whole_number(words)) is None else Decimal(count)


def _in_digits(words: str) -> str:
    return with_digits(re.sub(r"\ba (?=hundred|thousand|million)", "one ", words.lower())).strip(" .,!?#")


def _single(said: str) -> Decimal | None:
    """Return the only number in some words, unless another of them changes it."""
    numbers = re.findall(r"[0-9]+(?:[.,][0-9]+)*", said)
    return (
        Decimal(found[0])
        if len(numbers) == 1 and (found := numbers_in(said)) and not CHANGES_IT.search(said)
        else None
    )


class CountForm:
    """How many of something, within bounds."""

    hint, follow_up = "3.", None

    def __init__(self, least: int, most: int) -> None:
        if not 0 <= least <= most:
            raise ValueError("least must be from 0 to most")
        self.again = f"Please say a number from {least} to {most}, or type it and press the hash key."
        self._allowed = range(least, most + 1)
        self.value: int | None = None

    @property
    def spoken(self) -> str:
        return str(self.value)

    def take(self, text: str, *, keyed: bool) -> bool:
        if (count := self._count_in(text)) is not None:
            self.value = count
        return count is not None

    def is_whole(self, text: str) -> bool:
        return self._count_in(text) is not None

    def clear(self) -> None:
        self.value = None

    def _count_in(self, text: str) -> int | None:
        """Return the one count that stands. Two, as in "two adults and one child", are none."""
        parts = [re.sub(r"(?i)\bnot\b[^,]*", "", part) for part in SELF_CORRECTION.split(text)]
        words = next((part for part in reversed(parts) if numbers_in(part)), parts[-1])
        is_a_sum = re.search(r"(?i)\b(and|plus|with)\b", with_digits(words))
        count = None if is_a_sum or len(numbers_in(words)) > 1 else whole_number(words)
        return count if count is not None and count in self._allowed else None
