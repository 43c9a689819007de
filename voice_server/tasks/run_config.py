"""What every task of a server runs with, and how its reasoner is asked."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from voice_server.agent import Agent
from voice_server.engines.limits import limited_thought
from voice_server.engines.protocols import Reasoner, Thought
from voice_server.engines.retrying import pause_before_retry
from voice_server.engines.senses import Senses
from voice_server.engines.usage import metering, tokens_used
from voice_server.errors import TimedOut
from voice_server.journal.events import Reasoned
from voice_server.settings import Settings
from voice_server.tasks.review import Reviewer
from voice_server.tasks.runner import Runner
from voice_server.tasks.small import Strategy, strategy_for
from voice_server.tasks.task import Task
from voice_server.tasks.toolbox import Toolbox, Toolsets
from voice_server.tasks.trajectory import tokens_in

log = logging.getLogger("voice_server")
T = TypeVar("T")
Request = Callable[[], Awaitable[tuple[T, int]]]  # gives the model's answer, and the tokens of its prompt
RETRY_SECONDS, LONGEST_PAUSE_SECONDS = 1.0, 60.0
EXPLAIN_AFTER_SECONDS = 5.0


@dataclass(frozen=True)
class RunConfig:
    """The engines, runner and settings that the reasoner's loop and a driver share."""

    model: Reasoner
    runner: Runner
    toolsets: Toolsets
    senses: Senses
    settings: Settings

    def strategy(self) -> Strategy:
        """Return the strategy for the model that is in use now."""
        return strategy_for(small=self.model.small)

    def toolbox_of(self, agent: Agent) -> Toolbox:
        """Return an agent's prompt and tools, for the model that is in use now."""
        advises = self.settings.arrangement == "advise"
        return Toolbox(agent, self.toolsets, small=self.model.small, advises=advises)

    def new_reviewer(self) -> Reviewer | None:
        return Reviewer(self.model, self.settings.reasoner_timeout) if self.settings.risk_review else None

    async def consult(self, task: Task, request: Request[T]) -> T:
        """Make a request once the model is ready, and record its time and size.

        A request that fails is made once more, after any pause that the provider asks for.
        One that times out raises `TimedOut`.
        """
        clock = asyncio.get_running_loop().time
        since = clock()
        with metering() as used:
            try:
                answer, prompt_tokens = await self._try(task, request)
            except TimeoutError:
                seconds = self.settings.reasoner_timeout
                raise TimedOut(f"It thought for over {seconds:g} s (reasoner_timeout).") from None
            except Exception as error:
                if (
                    pause := pause_before_retry(error, at_most=LONGEST_PAUSE_SECONDS, usual=RETRY_SECONDS)
                ) is None:
                    raise
                await asyncio.sleep(pause)
                answer, prompt_tokens = await self._try(task, request)
                log.warning("The reasoner failed, and answered when asked again: %s", task.scrub(str(error)))
        tokens = tokens_used(used) or (prompt_tokens, _tokens_of(answer))
        task.audience.record(Reasoned(task.id, round(clock() - since, 3), *tokens))
        return answer

    async def _try(self, task: Task, request: Request[T]) -> tuple[T, int]:
        await self._until_ready(task)
        async with asyncio.timeout(self.settings.reasoner_timeout):
            answer, prompt_tokens = await request()
        if isinstance(answer, Thought):
            limited_thought(answer)
        return answer, prompt_tokens

    async def _until_ready(self, task: Task) -> None:
        """Wait for the model with no deadline, since a download takes minutes. Explain a long wait."""
        loading = task.language.phrase("loading")

        def explain() -> None:
            if not task.quiet:
                task.report_progress(loading)
                task.audience.say(task, loading, urgent=False)

        timer = asyncio.get_running_loop().call_later(EXPLAIN_AFTER_SECONDS, explain)
        try:
            await self.model.ready()
        finally:
            timer.cancel()
            if task.progress == loading:
                task.report_progress("")


def _tokens_of(answer: object) -> int:
    if not isinstance(answer, Thought):
        return tokens_in(answer)
    return tokens_in(answer.text, *([call.name, call.arguments] for call in answer.calls))
