"""The interface that an agent's `floor_policy` is given."""

from collections.abc import AsyncIterator
from typing import Protocol


class OpenFloor(Protocol):
    """Both sides of a call, with no turn-taking between them."""

    def phrases(
        self, *, shortest: float = 1.5, longest: float = 3.0, into_english: bool = False
    ) -> AsyncIterator[str]:
        """Yield the caller's words while they go on. Each is final: its audio is never read again.

        A phrase ends at the first pause after `shortest` seconds, at any long pause, or else at the quietest
        moment before `longest`. With `into_english`, the recogniser translates it.
        """

    def say(self, text: str, *, speed: float = 1.0, language: str = "en") -> None:
        """Queue words behind what was said before. Nothing interrupts them. `speed` is from 0.5 to 2."""

    @property
    def seconds_behind(self) -> float:
        """How long it will take to say all that is waiting."""

    async def ask(self, instructions: str, text: str) -> str:
        """Return the chat model's whole answer, without saying it."""
