"""Groups tokens that only make sense said together, such as "$5 million" or "March 3rd, 2024"."""

import re
from dataclasses import replace

from voice_server.speaking.speech_text.dates import DAY, MERIDIEM, MONTH, ORDINAL_SUFFIX, SHORT_MONTH
from voice_server.speaking.speech_text.quantities import CURRENCY, SCALE, UNIT
from voice_server.speaking.speech_text.tokens import Token

_LONGEST_EXPRESSION = 80
_AMOUNT = rf"[-+(]?{CURRENCY}?\d"
# Each pair is how an expression can end so far, and how a token that continues it begins.
_CONTINUATIONS = [
    (re.compile(f"(?:{so_far})$"), re.compile(following))
    for so_far, following in (
        (r"\d", rf"\(?\d|{SCALE}|{UNIT}|{MERIDIEM}|{MONTH}\b|(?:[-–/x^]|\*\*)$"),
        (rf"{CURRENCY}[\d,.]+(?: {SCALE})?", r"(?:dollars|pounds|euros)\b"),
        (rf"\d {SCALE}", UNIT),
        (rf"\d ?{MERIDIEM}|\d%", "[-–]$"),
        (r" (?:[-–/x^]|\*\*)", _AMOUNT),
        (rf"^\W?{CURRENCY}|\(\d{{2,5}}\)", r"\d"),
        (rf"\b{MONTH}|\b{SHORT_MONTH}\.", r"\d"),
        (rf"\b{DAY}{ORDINAL_SUFFIX}", rf"{MONTH}\b"),
        (
            rf"\b{MONTH}\.? (?:{DAY}[-–])?{DAY}{ORDINAL_SUFFIX}?,?|\d{ORDINAL_SUFFIX}? {MONTH},",
            r"[12]\d{3}\b",
        ),
    )
]
_MAY_OPEN_EXPRESSION = re.compile(rf"\d|{CURRENCY}|{MONTH}")


class ExpressionGrouper:
    """Holds back a token that may open an expression, until the next shows whether it does."""

    def __init__(self) -> None:
        self._held: Token | None = None
        self._continuations: list[re.Pattern[str]] = []

    def push(self, token: Token) -> list[Token]:
        """Return the tokens and expressions that can no longer grow."""
        held = self._held
        if held and token.gap == " " and any(start.match(token.text) for start in self._continuations):
            self._held = None
            token = Token(held.gap, f"{held.text} {token.text}")
        complete = [replace(each, following=token.text) for each in self.flush()]
        self._continuations = _continuations_of(token.text)
        if not self._continuations:
            return [*complete, token]
        self._held = token
        return complete

    def flush(self) -> list[Token]:
        held, self._held = self._held, None
        return [held] if held else []


def _continuations_of(text: str) -> list[re.Pattern[str]]:
    if len(text) > _LONGEST_EXPRESSION or not _MAY_OPEN_EXPRESSION.search(text):
        return []
    return [following for so_far, following in _CONTINUATIONS if so_far.search(text)]
