"""What every task of a server runs with, and how its reasoner is asked."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass
from typing import TypeVar

from voice_server.agent import Agent
from voice_server.engines.protocols import Reasoner, Thought
from voice_server.engines.senses import Senses
from voice_server.errors import TimedOut
from voice_server.journal.events import Reasoned
from voice_server.settings import Settings
from voice_server.tasks.review import Reviewer
from voice_server.tasks.runner import Runner
from voice_server.tasks.small import Strategy, strategy_for
from voice_server.tasks.task import Task
from voice_server.tasks.toolbox import Toolbox, Toolsets
from voice_server.tasks.trajectory import tokens_in

T = TypeVar("T")
Request = Callable[[], Awaitable[tuple[T, int]]]  # gives the model's answer, and the tokens of its prompt
RETRY_SECONDS = 1.0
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

        A request that fails is made once more. One that times out raises `TimedOut`.
        """
        clock = asyncio.get_running_loop().time
        since = clock()
        try:
            answer, prompt_tokens = await self._try(task, request)
        except TimeoutError:
            seconds = self.settings.reasoner_timeout
            raise TimedOut(f"It thought for over {seconds:g} s (reasoner_timeout).") from None
        except Exception:
            await asyncio.sleep(RETRY_SECONDS)
            answer, prompt_tokens = await self._try(task, request)
        written = [answer.text, *map(asdict, answer.calls)] if isinstance(answer, Thought) else [answer]
        task.audience.record(Reasoned(task.id, round(clock() - since, 3), prompt_tokens, tokens_in(*written)))
        return answer

    async def _try(self, task: Task, request: Request[T]) -> tuple[T, int]:
        await self._until_ready(task)
        async with asyncio.timeout(self.settings.reasoner_timeout):
            return await request()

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
