"""Gets consent for actions that have consequences, and words what its questions quote."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from voice_server.computer.screen import Refused
from voice_server.computer.secret_store import SecretStore
from voice_server.languages import Language
from voice_server.tasks.driver_context import DriverContext
from voice_server.tasks.runner import LONGEST_QUESTION
from voice_server.tools.spelling import spelled
from voice_server.tools.tool import ToolError
from voice_server.tools.wording import MOST_CHARACTERS, Unsayable, worded

# A trial among several attempts either may have no effects, or has ones that the author will undo.
Mode = Literal["real", "read only", "undone"]


@dataclass
class ActionGuardrail:
    """The check between a run and its `DriverContext`, which applies the run's mode to each action."""

    driver: DriverContext
    mode: Mode = "real"
    effects: int = 0  # actions that needed consent, and began
    left_unasked: bool = False  # an action was refused because it could not be read out

    def refuse_unsayable(self, cause: Unsayable) -> Refused:
        """Note that an action cannot be read out for consent, and return the refusal to raise."""
        self.left_unasked = True
        return Refused(f"It needs the caller's consent, and cannot be read out in full: {cause}.")

    async def perform(self, name: str, step: str, job: Callable[[], Awaitable[None]], question: str) -> None:
        """Run `job`. If there is a question, a real run gets consent first and a read-only run refuses."""
        if question and self.mode == "read only":
            raise Refused("Nothing may be changed or sent in this task.")
        if len(question) > LONGEST_QUESTION:
            raise self.refuse_unsayable(
                Unsayable(f"the question would have over {LONGEST_QUESTION} characters")
            )

        async def counted() -> None:
            self.effects += bool(question)
            await job()

        try:
            await self.driver.perform(name, step, counted, question if self.mode == "real" else "")
        except ToolError as error:
            raise Refused(str(error)) from None


@dataclass(frozen=True)
class QuestionWording:
    """The wording of what a question quotes from a screen or an action: in full, with secrets named.

    Its methods raise `Unsayable` for what cannot be read out.
    """

    language: Language
    secret_store: SecretStore

    def value(self, text: str) -> str:
        """Word a value sign by sign."""
        return worded(self.hidden(text), self.language)

    def number(self, number: Decimal) -> str:
        return worded(number, self.language)

    def label(self, text: str) -> str:
        """Word a page's own text as prose, without naming its spaces and full stops."""
        if len(text) > MOST_CHARACTERS:
            raise Unsayable("a text is too long")
        return spelled(self.hidden(text), self.language, prose=True)

    def hidden(self, text: str) -> str:
        """Replace each secret in the text by its name."""
        return self.secret_store.hide(text, "secret {}")
