"""Keeps the author's secrets, and hides them from models and logs."""

import re
from collections.abc import Mapping
from urllib.parse import quote, quote_plus

from voice_server.computer.screen import Refused

SHORTEST = 4  # a shorter one would be found in innocent words


class SecretStore:
    """The values that a model may have typed by name, and never sees."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        for name, value in secrets.items():
            if not isinstance(value, str) or len(value.strip()) < SHORTEST or not value.isprintable():
                raise ValueError(f"The secret {name} must be one line of at least {SHORTEST} characters.")
        self._values, self.names = dict(secrets), list(secrets)
        spellings = {
            spelling: name
            for name, value in secrets.items()
            for spelling in (value, " ".join(value.split()), quote(value, safe=""), quote_plus(value))
        }
        self._patterns = [
            (re.compile(re.escape(spelling), re.IGNORECASE), spellings[spelling])
            for spelling in sorted(spellings, key=len, reverse=True)
        ]

    def value_of(self, name: str) -> str:
        """Return the named secret, or raise `Refused` with the names that exist."""
        if name not in self._values:
            raise Refused(f"The secrets are: {', '.join(self.names) or 'none'}.")
        return self._values[name]

    def hide(self, text: str, form: str = "(secret {})") -> str:
        """Replace each secret in the text, plain or URL-encoded, by its name in `form`."""
        for pattern, name in self._patterns:
            text = form.format(name).join(pattern.split(text))
        return text

    def shows_in(self, text: str) -> bool:
        """Return whether the text holds a secret."""
        return any(pattern.search(text) for pattern, _ in self._patterns)
