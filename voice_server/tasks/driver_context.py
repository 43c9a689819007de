"""What a `Driver` gets: the task's model, its runner, and what the caller says meanwhile."""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import asdict
from typing import Any, TypeVar

from voice_server.audio.frames import Samples
from voice_server.engines.entries import words_of
from voice_server.engines.protocols import Embedder, Entry, Thought, ToolCall, ToolSpec
from voice_server.engines.tokens import PICTURE_TOKENS, count_pictures
from voice_server.journal.events import ScreenStep
from voice_server.store.records import ActionRecord
from voice_server.tasks.action import Action, refusal_in_words
from voice_server.tasks.review import transcript_of
from voice_server.tasks.run_config import RunConfig
from voice_server.tasks.runner import CONSENTS
from voice_server.tasks.task import LONGEST_PROGRESS, Task
from voice_server.tasks.tool_scope import ToolScope
from voice_server.tasks.trajectory import clipped, tokens_in
from voice_server.tools.spelling import spelled
from voice_server.tools.tool import AnyTool, Tool, ToolError

T = TypeVar("T")
STEP_SECONDS = 600.0  # a step bounds its own parts, and one of them may wait for consent


class Corrected(Exception):
    """The caller has said something that the driver has not taken in yet."""


class NoConsent(Exception):
    """A step was not agreed to, which ends the work."""


class _NoArguments:
    """The `Arguments` of a step, whose text is only for the review and the audit log, not its question."""

    context_name = None

    @property
    def schema(self) -> dict[str, Any]:
        return {}

    def check(self, given: dict[str, Any]) -> dict[str, Any]:
        return {}


class DriverContext:
    """A driver's access to its task: the model, the runner, and the caller's corrections.

    It is made on the server's loop, and used from the driver's.
    """

    def __init__(
        self, task: Task, config: RunConfig, scope: ToolScope, ask: Callable[[str], Awaitable[str | None]]
    ) -> None:
        self._task, self._config, self._scope, self._ask = task, config, scope, ask
        self.language, self.settings = task.language, config.settings
        own = task.record.entries[task.own_from :]
        self.said: list[str] = [entry["content"] for entry in own if entry["role"] == "user"]
        self.background = transcript_of(
            [*task.record.entries[: task.own_from], *(entry for entry in own if entry["role"] == "tool")]
        )
        self.instructions = config.toolbox_of(task.agent).instructions_in(task.language) if task.agent else ""
        self._unread: list[str] = []
        self._corrected = asyncio.Event()
        self._steps: list[tuple[Action, str]] = []  # under way
        self._reviewer = config.new_reviewer()
        task.listener, task.driver_ending = self._hear, None

    @property
    def small(self) -> bool:
        return self._config.model.small

    @property
    def context_tokens(self) -> int:
        return self._config.model.context_tokens

    async def take_corrections(self) -> list[str]:
        """Return what the caller has said since the last time. Until then, steps raise `Corrected`."""

        async def take() -> list[str]:
            unread, self._unread = self._unread, []
            self._corrected.clear()
            return unread

        return await self._scope.run(take)

    async def think(self, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> Thought:
        """Ask the reasoner for one step. An entry's content may be a list of its text and pictures."""
        words = [entry | {"content": words_of(entry)} for entry in entries]
        tokens = tokens_in(*words, *map(asdict, tools)) + PICTURE_TOKENS * sum(map(count_pictures, entries))
        return await self._consult(
            lambda: self._config.model.think(entries, tools), words[-1]["content"], tokens
        )

    async def judge(self, instructions: str, text: str, schema: dict[str, Any]) -> Any:
        """Ask the reasoner for JSON that should fit the schema."""
        model = self._config.model
        return await self._consult(
            lambda: model.judge(instructions, text, schema), text, tokens_in(instructions, text)
        )

    async def embedder(self) -> Embedder | None:
        return await self._scope.wait(self._config.senses.embedder)

    async def transcribe(self, audio: Samples) -> str:
        return await self._scope.run(lambda: self._config.senses.transcribe(audio, self.language.code))

    async def ask(self, question: str) -> str | None:
        return await self._ask(question)

    async def perform(
        self, name: str, step: str, job: Callable[[], Awaitable[None]], question: str = ""
    ) -> None:
        """Run `job` as a tool is run: reviewed, consented to if there is a question, and audited.

        The question is said as it is, so its values must be `worded` already.
        Raise what `job` raises or, if it has not begun, `Corrected`, `NoConsent` or `ToolError`.
        """
        loop, raised = asyncio.get_running_loop(), list[Exception]()

        async def act() -> None:
            async def here() -> None:
                await job()

            try:
                await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(here(), loop))
            except Exception as error:
                raised.append(error)
                raise ToolError(str(error) or type(error).__name__) from None

        confirm = question.replace("{", "{{").replace("}", "}}") or False
        tool = Tool(act, name, step, _NoArguments(), confirm, STEP_SECONDS)
        on_server = self._scope.wait if question else self._scope.run
        record = await on_server(lambda: self._run_step(tool, step))
        if raised:
            raise raised[0]
        if record.outcome == "declined":
            raise NoConsent(step)
        if record.outcome != "done":
            raise ToolError(record.result)

    def report(self, step: str, outcome: str) -> None:
        """Record a step in the journal, and show it as the task's progress."""

        def record() -> None:
            self._task.audience.record(ScreenStep(self._task.id, self._task.scrub(step), outcome))
            self._task.report_progress(self._task.scrub(clipped(f"{step}.", LONGEST_PROGRESS)))

        self._scope.post(record)

    def show(self, jpeg: bytes) -> None:
        """Set the picture that the caller's page shows of the screen."""
        self._task.screen = jpeg

    def close(self) -> None:
        """Give the task back to the reasoner, with any corrections that the driver has not taken."""
        task = self._task
        task.listener = None
        for text in self._unread:
            task.queue(text)
        for action, step in self._steps:
            if action.begun and action.record.consent:
                task.note_outcome(self.language.phrase("unknown", action=self._spoken(step)))
        if self._reviewer:
            self._reviewer.close()

    def _spoken(self, step: str) -> str:
        return spelled(step, self.language, prose=True)

    def _hear(self, text: str) -> None:
        self._unread.append(text)
        self._corrected.set()

    async def _consult(self, ask: Callable[[], Awaitable[T]], text: str, tokens: int) -> T:
        async def request() -> tuple[T, int]:
            return await ask(), tokens

        async def run() -> T:
            if self._reviewer:
                said = [{"role": "user", "content": each} for each in self.said]
                self._reviewer.watch([*said, {"role": "tool", "content": text}])
            return await self._unless_corrected(self._config.consult(self._task, request), lambda: False)

        return await self._scope.run(run)

    async def _run_step(self, tool: AnyTool, step: str) -> ActionRecord:
        task, call = self._task, ToolCall(tool.name, json.dumps({"step": step}), secrets.token_hex(5))
        action = Action.of(task.id, call, tool, is_step=True)
        self._steps.append((action, step))
        try:
            job = self._config.runner.run(task, action, [tool.name], self._reviewer)
            await self._unless_corrected(job, lambda: action.begun)
        finally:
            self._steps.remove((action, step))
        record = action.record
        if record.outcome == "done" and record.consent in CONSENTS:
            task.note_outcome(self.language.phrase("went_through", action=self._spoken(step)))
        if record.outcome == "declined":
            why = refusal_in_words(record, self._spoken(step), self.language)
            words = "" if record.consent == "declined" else why
            task.driver_ending = "declined", f"{words} {task.went_through}".strip()
        return record

    async def _unless_corrected(self, job: Coroutine[Any, Any, T], must_finish: Callable[[], bool]) -> T:
        """Run a job. If a correction comes, cancel it and raise `Corrected`, unless it must finish."""
        if self._unread or self._task.cancelled.is_set():
            job.close()
            raise Corrected
        running, corrected = asyncio.create_task(job), asyncio.create_task(self._corrected.wait())
        try:
            await asyncio.wait([running, corrected], return_when=asyncio.FIRST_COMPLETED)
            if not (running.done() or must_finish()):
                raise Corrected
            return await running
        finally:
            corrected.cancel()
            running.cancel()
            await asyncio.wait([running])
