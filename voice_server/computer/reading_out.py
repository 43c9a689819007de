"""Words what a question quotes from a screen or an action: in full, and with no secret in it."""

from dataclasses import dataclass
from decimal import Decimal

from voice_server.computer.vault import Vault
from voice_server.languages import Language
from voice_server.tools.spelling import spelled
from voice_server.tools.wording import MOST_CHARACTERS, Unsayable, worded


@dataclass(frozen=True)
class Reader:
    """Its methods raise `Unsayable`."""

    language: Language
    vault: Vault

    def value(self, text: str) -> str:
        return worded(self.hidden(text), self.language)

    def number(self, number: Decimal) -> str:
        return worded(number, self.language)

    def label(self, text: str) -> str:
        """For a page's own words, whose spaces and stops need no names."""
        if len(text) > MOST_CHARACTERS:
            raise Unsayable("a text is too long")
        return spelled(self.hidden(text), self.language, prose=True)

    def hidden(self, text: str) -> str:
        return self.vault.hide(text, "secret {}")
