"""The loop: observe, think, act, check."""

from contextlib import suppress
from dataclasses import dataclass

from voice_server.computer.code_mode import Interpreter
from voice_server.computer.hands import Hands
from voice_server.computer.minds.moves import Ask, Done, GiveUp, Mind, Move, Plan, Remark, RunCode
from voice_server.computer.screen import Broken, Refused
from voice_server.tasks.driver_context import Corrected

REFLECTION = (
    "(reflection) You have made this very move here before, and it got you nowhere. Think about why, and "
    "take another way, or give up."
)
MOST_REFLECTIONS = 2


@dataclass(frozen=True)
class Result:
    done: bool
    words: str


class Pilot:
    def __init__(self, hands: Hands, mind: Mind, interpreter: Interpreter | None) -> None:
        self._hands, self._mind, self._interpreter = hands, mind, interpreter
        self._book, self._driver = hands.book, hands.warden.driver

    async def run(self, steps: int) -> Result:
        book = self._book
        try:
            for _ in range(steps):
                book.said += await self._driver.take_corrections()
                with suppress(Corrected, Refused):  # the logbook has it, for the next thought
                    move = await self._mind.decide(book)
                    if not book.goes_round(move):
                        if result := await self._make(move):
                            return result
                    elif book.lines.count(REFLECTION) >= MOST_REFLECTIONS:
                        return self._not_done()
                    else:
                        book.lines.append(REFLECTION)
        except Broken as error:
            return self._not_done(str(error))
        return Result(False, self._driver.language.phrase("out_of_steps"))

    async def _make(self, move: Move) -> Result | None:
        book = self._book
        match move:
            case Plan(actions):
                seen = book.screen
                for action in actions:
                    if not await self._hands.take(action, seen):
                        break
            case RunCode(code) if self._interpreter:
                book.lines.append(f"The code printed: {await self._interpreter.run(code)}")
            case Ask(question):
                if (answer := await self._driver.ask(question)) is None:
                    return self._not_done(question)
                book.said.append(f"{question} {answer}")
            case Remark(text):
                book.lines.append(text)
                await self._hands.look()
            case GiveUp(reason):
                return self._not_done(reason)
            case Done(answer, evidence):
                if corrections := await self._driver.take_corrections():
                    book.said += corrections
                elif book.bears_out(evidence) or await self._mind.sees_it(evidence, book.screen):
                    book.lines.append(f"Evidence: {evidence}")
                    return Result(True, answer)
                else:
                    book.lines.append(
                        f"Not done: {evidence!r} has not appeared on the page. Quote its words."
                    )
                    await self._hands.look()
        return None

    def _not_done(self, reason: str = "") -> Result:
        phrase = "cannot_read_out" if self._hands.warden.left_unasked else "could_not"
        return Result(False, f"{self._driver.language.phrase(phrase)} {reason}".strip())
