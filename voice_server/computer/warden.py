"""Stands between a run and the helm, and knows whether the run is for real."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from voice_server.computer.screen import Refused
from voice_server.tasks.driver_context import DriverContext
from voice_server.tasks.runner import LONGEST_QUESTION
from voice_server.tools.tool import ToolError
from voice_server.tools.wording import Unsayable

# A trial of best-of-N either may not have effects, or has them where the author will undo them.
Mode = Literal["real", "read only", "undone"]


@dataclass
class Warden:
    driver: DriverContext
    mode: Mode = "real"
    effects: int = 0  # actions that needed consent, and began
    left_unasked: bool = False  # an action was refused because it could not be read out

    def refusal_of(self, cause: Unsayable) -> Refused:
        self.left_unasked = True
        return Refused(f"It needs the caller's consent, and cannot be read out in full: {cause}.")

    async def perform(self, name: str, step: str, job: Callable[[], Awaitable[None]], question: str) -> None:
        if question and self.mode == "read only":
            raise Refused("Nothing may be changed or sent in this task.")
        if len(question) > LONGEST_QUESTION:
            raise self.refusal_of(Unsayable(f"the question would have over {LONGEST_QUESTION} characters"))

        async def counted() -> None:
            self.effects += bool(question)
            await job()

        try:
            await self.driver.perform(name, step, counted, question if self.mode == "real" else "")
        except ToolError as error:
            raise Refused(str(error)) from None
