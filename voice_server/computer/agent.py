"""The loop of one run: observe, think, act, check."""

from contextlib import suppress
from dataclasses import dataclass

from voice_server.computer.code_mode import Interpreter
from voice_server.computer.executor import ActionExecutor
from voice_server.computer.planner import Ask, Done, GiveUp, Move, Plan, Planner, Remark, RunCode
from voice_server.computer.screen import Broken, Refused
from voice_server.tasks.driver_context import Corrected

REFLECTION = (
    "(reflection) You have made this very move here before, and it got you nowhere. Think about why, and "
    "take another way, or give up."
)
MOST_REFLECTIONS = 2


@dataclass(frozen=True)
class Result:
    """How a run ended, and what to tell the caller."""

    done: bool
    words: str


class ComputerAgent:
    """The loop that asks a planner for moves and carries them out."""

    def __init__(self, executor: ActionExecutor, planner: Planner, interpreter: Interpreter | None) -> None:
        self._executor, self._planner, self._interpreter = executor, planner, interpreter
        self._log, self._driver = executor.log, executor.guardrail.driver

    async def run(self, steps: int) -> Result:
        """Make up to `steps` moves, until the request is done or given up."""
        log = self._log
        try:
            for _ in range(steps):
                log.said += await self._driver.take_corrections()
                with suppress(Corrected, Refused):  # the planner learns of either at its next step
                    move = await self._planner.decide(log)
                    if not log.is_repeating(move):
                        if result := await self._make(move):
                            return result
                    elif log.lines.count(REFLECTION) >= MOST_REFLECTIONS:
                        return self._not_done()
                    else:
                        log.lines.append(REFLECTION)
        except Broken as error:
            return self._not_done(str(error))
        return Result(False, self._driver.language.phrase("out_of_steps"))

    async def _make(self, move: Move) -> Result | None:
        """Carry out a move, and return the result if it ends the run."""
        log = self._log
        match move:
            case Plan(actions):
                seen = log.screen
                for action in actions:
                    if not await self._executor.take(action, seen):
                        break
            case RunCode(code) if self._interpreter:
                log.lines.append(f"The code printed: {await self._interpreter.run(code)}")
            case Ask(question):
                if (answer := await self._driver.ask(question)) is None:
                    return self._not_done(question)
                log.said.append(f"{question} {answer}")
            case Remark(text):
                log.lines.append(text)
                await self._executor.look()
            case GiveUp(reason):
                return self._not_done(reason)
            case Done(answer, evidence):
                if corrections := await self._driver.take_corrections():
                    log.said += corrections
                elif log.has_evidence(evidence) or await self._planner.confirms_in_screenshot(
                    evidence, log.screen
                ):
                    log.lines.append(f"Evidence: {evidence}")
                    return Result(True, answer)
                else:
                    log.lines.append(f"Not done: {evidence!r} has not appeared on the page. Quote its words.")
                    await self._executor.look()
        return None

    def _not_done(self, reason: str = "") -> Result:
        phrase = "cannot_read_out" if self._executor.guardrail.left_unasked else "could_not"
        return Result(False, f"{self._driver.language.phrase(phrase)} {reason}".strip())
