"""What an agent's `floor_policy` is given: both sides of the call, with no turns between them."""

from collections.abc import AsyncIterator
from typing import Protocol


class OpenFloor(Protocol):
    def phrases(
        self, *, shortest: float = 1.5, longest: float = 3.0, into_english: bool = False
    ) -> AsyncIterator[str]:
        """The caller's words while they go on. Each phrase is settled: its audio is never read again.

        A phrase ends at the first pause after `shortest` seconds, at any long pause, or else at the quietest
        moment before `longest`. With `into_english`, the recogniser translates it.
        """

    def say(self, text: str, *, speed: float = 1.0, language: str = "en") -> None:
        """It follows what was said before, and nothing interrupts it. `speed` is from 0.5 to 2."""

    @property
    def seconds_behind(self) -> float:
        """How long it will take to say all that is waiting."""

    async def ask(self, instructions: str, text: str) -> str:
        """The chat model's whole answer, which is not said."""
