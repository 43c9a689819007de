"""Errors whose message is all that a user needs: they are shown without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal


class VoiceServerError(Exception):
    """A problem that the user can fix. The message names the cause."""


class EngineError(VoiceServerError):
    """A model could not be fetched, loaded or run."""


class ProviderError(EngineError):
    """A model's provider gave no usable answer.

    Args:
        concerns: "request" if only this one went wrong, "settings" if every one will until a setting is
            mended, and "service" if the provider is down or busy.
        retry_after: The seconds that the provider has asked to be left alone for.
    """

    def __init__(
        self,
        message: str,
        concerns: Literal["request", "settings", "service"] = "service",
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.concerns, self.retry_after = concerns, retry_after


class TimedOut(EngineError):
    """A model or a hook took too long. The message is the server's own, so the caller may see it."""


class NoVoice(EngineError):
    """No voice is installed for a language."""


class StoreError(VoiceServerError):
    """The database could not be opened, read or written."""


class Unavailable(VoiceServerError):
    """The server cannot take a call or a task now."""


class BadRequest(VoiceServerError):
    """A client sent something that cannot be used."""


class TooFrequent(BadRequest):
    """A client has sent more of something than its rate limit allows."""


class CallRefused(VoiceServerError):
    """Raised by an `agent` function to refuse a call. A web caller is shown the message."""

    def __init__(self, message: str = "This call is not taken.") -> None:
        super().__init__(message)


@contextmanager
def from_extra(name: str) -> Iterator[None]:
    """Turn an `ImportError` in the block into an error that says which extra to install."""
    try:
        yield
    except ImportError as error:
        raise VoiceServerError(
            f'This needs the {name} extra: pip install ".[{name}]" in the checkout. ({error}.)'
        ) from None
