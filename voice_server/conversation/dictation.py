"""How the caller is listened to while a detail is being collected, and what is kept out of the record."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

STAND_IN = re.compile(r"\[secret \d+\]")
MOST_HIDDEN = 200
SHORTEST_SECRET = 3
SHORTEST_REPEATED = 4  # in the caller's later words; a shorter one is as likely to be an amount
APART = r"[\s,./\-]{0,3}"  # what code or a recogniser may put between a secret's characters


class Dictation:
    """What is being dictated, and the call's secrets.

    A secret's words stay in here. Everything else, the journal first of all, gets a stand-in.
    """

    def __init__(self) -> None:
        self.hint = ""  # text that the answer may resemble, for the recogniser
        self.is_whole: Callable[[str], bool] | None = None  # until it is, pauses are waited out
        self.secret = False  # what the caller says or types now is one
        self._hidden: dict[str, str] = {}
        self._count = 0
        self._secrets: dict[str, str] = {}  # each one's pattern
        self._revealed: list[str] = []  # hidden words that a hook has now, and that may prove to be a secret

    @property
    def has_secrets(self) -> bool:
        return bool(self._secrets)

    def listen(
        self, hint: str = "", is_whole: Callable[[str], bool] | None = None, *, secret: bool = False
    ) -> None:
        """Listen for a detail or, with no arguments, for ordinary talk again."""
        self.hint, self.is_whole, self.secret = hint, is_whole, secret

    def hide(self, text: str) -> str:
        """Return a stand-in, which `reveal` turns back into the text."""
        if not text or STAND_IN.fullmatch(text):
            return text
        self._count += 1
        self._hidden[stand_in := f"[secret {self._count}]"] = text
        self._hidden.pop(f"[secret {self._count - MOST_HIDDEN}]", None)
        return stand_in

    def hide_if_secret(self, text: str) -> str:
        return self.hide(text) if self.secret else self.hide_known(text)

    def hide_known(self, text: str) -> str:
        """Hide the secrets that a caller gives again, unasked."""
        for value, pattern in self._secrets.items():
            if len(value) >= SHORTEST_REPEATED:
                text = re.sub(rf"(?<!\w){pattern}(?!\w)", lambda found: self.hide(found[0]), text)
        return text

    def reveal(self, text: str) -> str:
        return STAND_IN.sub(lambda found: self._hidden.get(found[0], ""), text)

    @contextmanager
    def revealing(self, text: str) -> Iterator[str]:
        """Yield the text with its hidden words, which `scrub` removes for as long as the block lasts."""
        hidden = [
            words
            for each in STAND_IN.findall(text)
            if len(words := self.reveal(each).strip(" .?!")) >= SHORTEST_SECRET
        ]
        self._revealed = [*self._revealed, *hidden]
        try:
            yield self.reveal(text)
        finally:
            self._revealed = list((Counter(self._revealed) - Counter(hidden)).elements())

    def without_secrets(self, text: str) -> str:
        """Put a plain word in the place of each stand-in, so that its number is not taken for a value."""
        return STAND_IN.sub("that", text)

    def keep_secret(self, value: str) -> None:
        if len(value) >= SHORTEST_SECRET:
            self._secrets = self._secrets | {value: APART.join(map(re.escape, value))}

    def scrub(self, text: str) -> str:
        """Remove the known secrets for good, in case a tool or a hook lets one slip."""
        for words in self._revealed:
            text = text.replace(words, "[secret]")
        for value in sorted(self._secrets, key=len, reverse=True):
            text = re.sub(self._secrets[value], "[secret]", text)
        return text

    def scrub_start(self, text: str) -> tuple[str, str]:
        """Scrub the start of a text that will go on. Return that, and any end that may begin a secret."""
        text = self.scrub(text)
        starts = (
            APART.join(map(re.escape, value[:count]))
            for value in self._secrets
            for count in range(1, len(value))
        )
        at = min(
            (found.start() for each in starts if (found := re.search(rf"{each}{APART}\Z", text))),
            default=len(text),
        )
        return text[:at], text[at:]

    def scrub_data(self, value: Any) -> Any:
        """Return JSON values without the known secrets."""
        match value:
            case dict() if self._secrets or self._revealed:
                return {self.scrub(key): self.scrub_data(item) for key, item in value.items()}
            case list() if self._secrets or self._revealed:
                return [self.scrub_data(item) for item in value]
            case str() | int() | float() if self.scrub(str(value)) != str(value):
                return self.scrub(str(value))
        return value

    def scrub_keys(self, keys: str) -> str:
        """Mask keys that are sent on, where a secret may go a part at a time."""
        digits = re.sub(r"\D", "", keys)
        if any(digits in re.sub(r"\D", "", value) for value in self._secrets):
            return re.sub(r"\d", "x", keys)
        return self.scrub(keys).replace("[secret]", "xxxx")
