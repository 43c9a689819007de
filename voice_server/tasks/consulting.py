"""One request to the reasoner's model: waited for, timed, tried twice and journalled."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import TypeVar

from voice_server.engines.protocols import Reasoner, Thought
from voice_server.errors import TimedOut
from voice_server.journal.events import Reasoned
from voice_server.tasks.task import Task
from voice_server.tasks.trajectory import tokens_in

T = TypeVar("T")
RETRY_SECONDS = 1.0
EXPLAIN_AFTER_SECONDS = 5.0


async def consult(
    task: Task, model: Reasoner, ask: Callable[[], Awaitable[T]], *, patience: float, prompt_tokens: int
) -> T:
    clock = asyncio.get_running_loop().time
    since = clock()
    try:
        answer = await _try(task, model, ask, patience)
    except TimeoutError:
        raise TimedOut(f"It thought for over {patience:g} s (reasoner_timeout).") from None
    except Exception:
        await asyncio.sleep(RETRY_SECONDS)
        answer = await _try(task, model, ask, patience)
    written = [answer.text, *map(asdict, answer.calls)] if isinstance(answer, Thought) else [answer]
    task.audience.record(Reasoned(task.id, round(clock() - since, 3), prompt_tokens, tokens_in(*written)))
    return answer


async def _try(task: Task, model: Reasoner, ask: Callable[[], Awaitable[T]], patience: float) -> T:
    """Its first download takes minutes. That is not timed, and the caller is told."""

    def explain() -> None:
        if not task.quiet:
            task.report_progress(task.language.phrase("loading"))
            task.audience.say(task, task.language.phrase("loading"), urgent=False)

    timer = asyncio.get_running_loop().call_later(EXPLAIN_AFTER_SECONDS, explain)
    try:
        await model.ready()
    finally:
        timer.cancel()
        if task.progress == task.language.phrase("loading"):
            task.report_progress("")
    async with asyncio.timeout(patience):
        return await ask()
