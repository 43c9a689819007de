"""Where an engine's requests go and with which key, and what a provider's refusal means."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from voice_server.errors import EngineError, ProviderError
from voice_server.hosts import retry_after
from voice_server.redaction import keep_secret, redacted
from voice_server.settings import Settings

Role = Literal["llm", "reasoner", "recogniser", "synthesiser"]
LONGEST_DETAIL = 300  # characters of a provider's own words


@dataclass(frozen=True)
class Maker:
    """A provider: its name in messages, its base URL, and the variables that usually hold its key."""

    name: str
    url: str
    key_variables: tuple[str, ...] = ()


class ErrorAnswer(ProviderError):
    """An error that a provider has answered with, which keeps its status and its own words."""

    def __init__(self, meaning: ProviderError, status: int, words: str) -> None:
        super().__init__(str(meaning), meaning.concerns, meaning.retry_after)
        self.status, self.words = status, words


def quoted(status: int, detail: object) -> str:
    """Return a provider's answer in brackets, short and with no secret in it."""
    said = " ".join(redacted(str(detail)).split())[:LONGEST_DETAIL].rstrip(".")
    return f"({status}: {said})" if said else f"({status})"


class Account:
    """One role's access to a provider.

    The key is the role's own setting or else, at the maker's own address only, the maker's usual variable.
    """

    def __init__(self, maker: Maker, role: Role, settings: Settings) -> None:
        self.role, self._settings = role, settings
        self.url: str = getattr(settings, f"{role}_url") or maker.url
        self.is_makers = urlsplit(self.url)[:2] == urlsplit(maker.url)[:2]
        self.name = maker.name if self.is_makers else urlsplit(self.url).netloc.rpartition("@")[2]
        own = getattr(settings, f"{role}_api_key")
        self.key: str = own.get_secret_value().strip() if own else ""
        self._key_source = settings.written_as(f"{role}_api_key")
        if self.is_makers and maker.key_variables and not self.key:
            self._take_usual_key(maker)
        if not re.fullmatch(r"[!-~]*", self.key):
            raise EngineError(
                f"{self._key_source} must be ASCII letters, digits and punctuation, with no spaces."
            )

    @property
    def bearer_headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key}"} if self.key else {}

    def setting(self, part: Literal["url", "model", "voice"]) -> str:
        """Return what the user must mend to change the address, the model or the voice."""
        return self._settings.written_as(part if part == "voice" else f"{self.role}_{part}")

    def refusal(
        self, status: int, detail: object = "", headers: Mapping[str, str] | None = None
    ) -> ProviderError:
        """Return the error for an HTTP status, or for a socket's error that means the same."""
        return ErrorAnswer(self._meaning_of(status, detail, headers), status, str(detail))

    def _meaning_of(self, status: int, detail: object, headers: Mapping[str, str] | None) -> ProviderError:
        answer = quoted(status, detail)
        if status in (401, 403):
            return ProviderError(
                f"{self.name} refuses the key {answer}. Check {self._key_source}.", "settings"
            )
        if status == 402:
            return ProviderError(f"{self.name} wants payment {answer}. Check the account.", "settings")
        if status == 404:
            names = self.setting("model") + f" and {self.setting('voice')}" * (self.role == "synthesiser")
            names += f", and {self.setting('url')}" * (not self.is_makers)
            return ProviderError(
                f"{self.name} does not have what was asked for {answer}. Check {names}.", "settings"
            )
        if status in (408, 429) or status >= 500:
            state = "limits the rate" if status == 429 else "has failed"
            return ProviderError(f"{self.name} {state} {answer}.", "service", retry_after(headers or {}))
        return ProviderError(f"{self.name} refuses the request {answer}.", "request")

    def unreachable(self, cause: BaseException) -> ProviderError:
        """Return the error for a connection that could not be made."""
        advice = "" if self.is_makers else f" Start it, or check {self.setting('url')}."
        return ProviderError(f"Cannot reach {self.name} ({type(cause).__name__}).{advice}")

    def dropped(self, detail: object = "") -> ProviderError:
        """Return the error for a connection that ended before the answer was whole."""
        said = redacted(str(detail))[:LONGEST_DETAIL].rstrip(".")
        return ProviderError(f"{self.name} dropped the connection{f' ({said})' if said else ''}.")

    def _take_usual_key(self, maker: Maker) -> None:
        for variable in maker.key_variables:
            if key := os.environ.get(variable, "").strip():
                self.key, self._key_source = key, variable
                keep_secret([key])
                return
        raise EngineError(f"{maker.name} needs a key. Set {maker.key_variables[0]}, or {self._key_source}.")
