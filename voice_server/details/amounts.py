"""Reads a number from a few words, and is the form for a count."""

import re
from decimal import Decimal

from voice_server.details.spelling import SELF_CORRECTION, characters, with_digits

NUMBER = re.compile(r"(?<![\w.])-?[0-9]+(?:,[0-9]{3})*(?:\.[0-9]+)?")
# Counts that are not numerals. Each stands only for the whole of the words.
COUNTS = {
    1: r"an?|(a )?single|once|(just |only )?(me|myself)|on my own",
    2: r"(a )?(couple|pair)( of)?|both( of us)?|twice",
    6: r"half a dozen",
    12: r"(a )?dozen",
}
LONGEST = 40  # characters of a number


def numbers_in(text: str) -> list[str]:
    """Return the numbers of a text as digits, however they were written."""
    text = re.sub(r"(?i)\ba (?=hundred|thousand|million)", "one ", text)
    return [found.replace(",", "") for found in NUMBER.findall(with_digits(text)) if len(found) <= LONGEST]


def whole_number(words: str) -> int | None:
    """Read words that are one whole number: "412", "four twelve", "four one two" or "a couple"."""
    numbers = numbers_in(words)
    if len(numbers) == 1 and not re.search(r"(?i)\b(oh?|double|triple|treble|half)\b", words):
        return int(number) if (number := Decimal(numbers[0])) % 1 == 0 else None
    if not numbers or "half" in words.lower():
        plain = words.lower().strip(" .,!?")
        return next((count for count, pattern in COUNTS.items() if re.fullmatch(pattern, plain)), None)
    is_dictated = not re.search(r"(?i)\b(or|to|and)\b|[0-9]\.[0-9]", with_digits(words))
    digits = characters(words, letters=False)
    return int(digits) if is_dictated and 0 < len(digits) <= LONGEST else None


def amount(words: str) -> Decimal | None:
    """Read words that are one amount: "12.50", "twelve fifty", "twelve dollars fifty" or "two and a half"."""
    numbers = numbers_in(words)
    if len(numbers) == 1:
        return Decimal(numbers[0]) + Decimal("0.5") * bool(re.search(r"(?i)\band a half\b", words))
    if len(numbers) == 2 and re.fullmatch(r"[0-9]+ [0-9]{2}", " ".join(numbers)):
        return None if re.search(r"(?i)\b(or|to)\b", words) else Decimal(".".join(numbers))
    return None if numbers or (count := whole_number(words)) is None else Decimal(count)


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
        words = next((part for part in reversed(parts) if numbers_in(part)), text)
        count = whole_number(words) if len(numbers_in(words)) <= 1 else None
        return count if count is not None and count in self._allowed else None
