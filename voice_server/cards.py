"""Finds payment card numbers in text, by prefix, length and checksum, and masks them."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

MASK = "[card number]"
ISSUED = re.compile(
    r"4(\d{12}|\d{15}|\d{18})"  # Visa
    r"|(5[1-5]\d\d|220[0-4]|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}"  # Mastercard and Mir
    r"|3[47]\d{13}"  # American Express
    r"|3[0689]\d{12,17}"  # Diners Club
    r"|(35|5[06-8]|6\d|8[12])\d{14,17}"  # JCB, Maestro, Discover, UnionPay and RuPay
)
LONGEST = 19
GROUP_ENDS = ({4, 8, 12, 16}, {4, 10})  # where a card's digits are parted when it is printed
SHORTEST_PART = 4

# Some recognisers write numbers out.
_COUNTING = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen",
    "null eins zwei drei vier fünf sechs sieben acht neun",
    "cero uno dos tres cuatro cinco seis siete ocho nueve",
    "zéro un deux trois quatre cinq six sept huit neuf",
)
_WORDS = {word: str(value) for line in _COUNTING for value, word in enumerate(line.split())} | {"oh": "0"}
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_UNITS = "|".join(_COUNTING[0].split()[1:10])
_HAN = "零一二三四五六七八九"
_GROUP = (
    rf"(?=\b\w|[\d{_HAN}])"  # so that the words below are not tried at every letter
    rf"(?:(double|triple)\s)?"
    rf"(?:(\d+|[{_HAN}]+)|\b({'|'.join(_WORDS)})\b|\b({'|'.join(_TENS)})\b(?:[\s-]({_UNITS})\b)?)"
)
GROUP = re.compile(_GROUP, re.IGNORECASE)
BETWEEN_GROUPS = re.compile(
    r"[\s,./…，、\-\u2010-\u2015]{0,4}((u[hm]+|er|and|then|dash)[\s,.]{1,4}){0,2}", re.I
)
NO_CARD_FOLLOWS = re.compile(r"(\+|\b0\.|\d[a-f]+)\Z")  # a phone number, a fraction or a hexadecimal id
DATE = re.compile(r"(?<![\d./-])(\d\d?([./-])\d\d?\2\d{4}|\d{4}-\d\d-\d\d)(?![\d/-]|\.\d)")

Run = list[tuple[re.Match[str], str]]  # groups that follow each other, with their digits


class Cards:
    """The card numbers met so far in one conversation. Once one is known, its parts are masked too."""

    def __init__(self) -> None:
        self.known: set[str] = set()
        self._groups = deque[str](maxlen=2 * LONGEST)
        self._turns = deque[str](maxlen=LONGEST)  # the digits of each, since the last turn that had none

    def learn(self, value: object) -> None:
        """Note the card numbers in a text, or anywhere in a JSON value."""
        for text in _texts_in(value):
            for run in _runs_in(text):
                self.known.update(_cards_among([digits for _, digits in run]))

    def learn_from_turn(self, text: str) -> None:
        """Note the card numbers in a caller's turn, and any that it completes from earlier turns."""
        self.learn(text)
        groups = [digits for run in _runs_in(text) for _, digits in run]
        self._groups.extend(groups)
        self.known.update(_cards_among(list(self._groups), only_as_printed=True))
        if not groups:
            self._turns.clear()
        so_far = "".join(groups)
        for earlier in reversed(self._turns):
            if _is_card(so_far := earlier + so_far):
                self.known.add(so_far)
        self._turns.append("".join(groups))

    def mask(self, value: Any, *, shortest: int = SHORTEST_PART) -> Any:
        """Return a text or JSON value with the known cards masked, and any `shortest` digits of one."""
        match value:
            case _ if not self.known:
                return value
            case dict():
                return {self.mask(key): self.mask(item) for key, item in value.items()}
            case list() | tuple():
                return type(value)(map(self.mask, value))
            case int() if str(value) in self.known:
                return MASK
            case str():
                for run in reversed(_runs_in(value)):
                    for start, end in reversed(self._spans_in(run, shortest)):
                        value = value[:start] + MASK + value[end:]
        return value

    def _spans_in(self, run: Run, shortest: int) -> list[tuple[int, int]]:
        digits = _digits_of(run)
        found = [each.span() for each in re.finditer("|".join(sorted(self.known, key=len)[::-1]), digits)]
        # A recogniser's early guess at a card may have a digit wrong.
        is_part = (digits in card or (len(digits) >= 8 and digits[:6] == card[:6]) for card in self.known)
        if not found and len(digits) >= shortest and any(is_part):
            found = [(0, len(digits))]
        elif not found:  # its end with an expiry date after it, or its start after another number
            ends = [0, *accumulate(len(own) for _, own in run)]
            tails = [(0, n) for n in ends if n >= SHORTEST_PART and self._ends_one(digits[:n])]
            heads = [
                (n, len(digits))
                for n in ends
                if len(digits) - n >= SHORTEST_PART and self._starts_one(digits[n:])
            ]
            found = tails[-1:] or heads[:1]
        group_at = [group for group, own in run for _ in own]
        return [(group_at[start].start(), group_at[end - 1].end()) for start, end in found]

    def _starts_one(self, digits: str) -> bool:
        return any(card.startswith(digits) for card in self.known)

    def _ends_one(self, digits: str) -> bool:
        return any(card.endswith(digits) for card in self.known)


def may_be_part(text: str) -> bool:
    """Return whether later words could show some of this text to be part of a card number."""
    return any(len(_digits_of(run)) >= SHORTEST_PART for run in _runs_in(text))


def mask_cards(value: Any) -> Any:
    """Return a text or JSON value with each card number in it masked."""
    (cards := Cards()).learn(value)
    return cards.mask(value)


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(item)
    elif isinstance(value, str | int):
        yield str(value)


def _runs_in(text: str) -> list[Run]:
    runs: list[Run] = []
    for group in GROUP.finditer(DATE.sub(lambda date: "_" * len(date[0]), text)):
        digits, before = _digits_in_group(group), text[max(group.start() - 8, 0) : group.start()]
        if (len(digits) > SHORTEST_PART or before.endswith("+")) and NO_CARD_FOLLOWS.search(before):
            continue
        if not runs or not BETWEEN_GROUPS.fullmatch(text, runs[-1][-1][0].end(), group.start()):
            runs.append([])
        runs[-1].append((group, digits))
    return runs


def _digits_in_group(group: re.Match[str]) -> str:
    repeat, written, word, tens, unit = (part.casefold() for part in group.groups(""))
    if tens:
        digits = f"{_TENS.index(tens) + 2}{_WORDS.get(unit, '0')}" if tens in _TENS else "00"
    else:
        digits = "".join(str(_HAN.find(each) if each in _HAN else int(each)) for each in written)
        digits = digits or _WORDS.get(word, "0")
    return digits[0] * {"double": 1, "triple": 2}.get(repeat, 0) + digits


def _digits_of(run: Run) -> str:
    return "".join(digits for _, digits in run)


def _cards_among(groups: list[str], *, only_as_printed: bool = False) -> Iterator[str]:
    """Yield the card numbers that consecutive groups of digits make up.

    One stretch of digits in ten has a right checksum. So a card that follows another number counts only if
    it is grouped as cards are printed, or read out a few digits at a time. An expiry may follow any.
    """
    for first in range(len(groups)):
        window = groups[first : first + LONGEST]
        ends = list(accumulate(map(len, window)))
        for count, digits in enumerate(accumulate(window)):
            if len(digits) > LONGEST:
                break
            if _is_card(digits):
                as_printed = any(set(ends[:count]) <= allowed for allowed in GROUP_ENDS)
                size = len(window[0])
                stands_apart = first + count + 1 == len(groups) or len(groups[first - 1]) != size
                opens = first == 0 or (stands_apart and size <= 2 and max(map(len, window[: count + 1])) <= 3)
                if as_printed or (opens and not only_as_printed):
                    yield digits


def _is_card(digits: str) -> bool:
    """Return whether the digits have an issuer's prefix and length, and a right Luhn checksum."""
    values = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(digits)))
    return bool(ISSUED.fullmatch(digits)) and sum(value // 10 + value % 10 for value in values) % 10 == 0
