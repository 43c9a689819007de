"""What a `Driver` gets: the task's model, its runner, and what the caller says meanwhile."""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

from voice_server.audio.frames import Samples
from voice_server.engines.protocols import Embedder, Entry, Reasoner, Thought, ToolCall, ToolSpec
from voice_server.engines.senses import Senses
from voice_server.journal.events import ScreenStep
from voice_server.settings import Settings
from voice_server.store.records import ActionRecord
from voice_server.tasks.consulting import consult
from voice_server.tasks.context import LONGEST_PROGRESS, Context
from voice_server.tasks.review import Reviewer, transcript_of
from voice_server.tasks.runner import CONSENTS, Action, Runner
from voice_server.tasks.task import Task
from voice_server.tasks.trajectory import clipped, tokens_in
from voice_server.tools.spelling import spelled
from voice_server.tools.tool import Tool, ToolError

T = TypeVar("T")
STEP_SECONDS = 600.0  # a step bounds its own parts, and one of them may wait for consent
PICTURE_TOKENS = 800


class Corrected(Exception):
    """The caller has said something that the driver has not taken in yet."""


class NoConsent(Exception):
    """A step was not agreed to, which ends the work."""


@dataclass(frozen=True)
class Gear:
    model: Reasoner
    runner: Runner
    senses: Senses
    settings: Settings


class _NoArguments:
    """A step's words are for the review and the audit log. Its question is whole without them."""

    context_name = None

    @property
    def schema(self) -> dict[str, Any]:
        return {}

    def check(self, given: dict[str, Any]) -> dict[str, Any]:
        return {}


class DriverContext:
    """Made on the server's loop, and used from the driver's."""

    def __init__(self, task: Task, context: Context, gear: Gear) -> None:
        self._task, self._context, self._gear = task, context, gear
        self.language, self.settings = task.language, gear.settings
        self.small, self.context_tokens = gear.model.small, gear.model.context_tokens
        own = task.record.entries[task.own_from :]
        self.said: list[str] = [entry["content"] for entry in own if entry["role"] == "user"]
        self.background = transcript_of(
            [*task.record.entries[: task.own_from], *(entry for entry in own if entry["role"] == "tool")]
        )
        self.instructions = task.toolbox.instructions_in(task.language) if task.toolbox else ""
        self._unread: list[str] = []
        self._corrected = asyncio.Event()
        self._steps: list[tuple[Action, str]] = []  # under way
        patience = gear.settings.reasoner_timeout
        self._reviewer = Reviewer(gear.model, patience) if gear.settings.risk_review else None
        task.listener, task.ending = self._hear, None

    async def take_corrections(self) -> list[str]:
        async def take() -> list[str]:
            unread, self._unread = self._unread, []
            self._corrected.clear()
            return unread

        return await self._context.at_home(take)

    async def think(self, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> Thought:
        words = [entry | {"content": _words_of(entry["content"])} for entry in entries]
        pictures = sum(len(each["content"]) - 1 for each in entries if isinstance(each["content"], list))
        tokens = tokens_in(*words, *map(asdict, tools)) + PICTURE_TOKENS * pictures
        return await self._consult(
            lambda: self._gear.model.think(entries, tools), words[-1]["content"], tokens
        )

    async def judge(self, instructions: str, text: str, schema: dict[str, Any]) -> Any:
        model = self._gear.model
        return await self._consult(
            lambda: model.judge(instructions, text, schema), text, tokens_in(instructions, text)
        )

    async def embedder(self) -> Embedder | None:
        return await self._context.wait(self._gear.senses.embedder)

    async def transcribe(self, audio: Samples) -> str:
        return await self._context.at_home(lambda: self._gear.senses.transcribe(audio, self.language.code))

    async def ask(self, question: str) -> str | None:
        return await self._context.ask(question)

    async def perform(
        self, name: str, step: str, job: Callable[[], Awaitable[None]], question: str = ""
    ) -> None:
        """Runs `job` as a tool is run: reviewed, consented to if there is a question, and audited.

        The question is said as it is, so its values must be `worded` already.
        Raises what `job` raises or, if it has not begun, `Corrected`, `NoConsent` or `ToolError`.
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
        made = Tool(act, name, step, _NoArguments(), confirm, STEP_SECONDS)
        hop = self._context.wait if question else self._context.at_home
        record = await hop(lambda: self._run(made, step))
        if raised:
            raise raised[0]
        if record.outcome == "declined":
            raise NoConsent(step)
        if record.outcome != "done":
            raise ToolError(record.result)

    def report(self, step: str, outcome: str) -> None:
        def record() -> None:
            self._task.audience.record(ScreenStep(self._task.id, self._task.scrub(step), outcome))
            self._task.report_progress(self._task.scrub(clipped(f"{step}.", LONGEST_PROGRESS)))

        self._context.post(record)

    def show(self, jpeg: bytes) -> None:
        self._task.screen = jpeg

    def close(self) -> None:
        task = self._task
        task.listener = None
        for text in self._unread:
            task.queue(text)
        for action, step in self._steps:
            if action.begun and action.record.consent:
                task.note_outcome(self._about(step, "unknown"))
        if self._reviewer:
            self._reviewer.close()

    def _about(self, step: str, phrase: str) -> str:
        return self.language.phrase(phrase, action=spelled(step, self.language, prose=True))

    def _hear(self, text: str) -> None:
        self._unread.append(text)
        self._corrected.set()

    async def _consult(self, ask: Callable[[], Awaitable[T]], text: str, tokens: int) -> T:
        async def run() -> T:
            if self._reviewer:
                said = [{"role": "user", "content": each} for each in self.said]
                self._reviewer.watch([*said, {"role": "tool", "content": text}])
            patience, model = self.settings.reasoner_timeout, self._gear.model
            job = consult(self._task, model, ask, patience=patience, prompt_tokens=tokens)
            return await self._unless_corrected(job, lambda: False)

        return await self._context.at_home(run)

    async def _run(self, made: Any, step: str) -> ActionRecord:
        task, call = self._task, ToolCall(made.name, json.dumps({"step": step}), secrets.token_hex(5))
        action = Action(call, record := ActionRecord(task.id, call.id, call.name, call.arguments), inner=True)
        self._steps.append((action, step))
        try:
            job = self._gear.runner.run(task, action, {made.name: made}, self._reviewer)
            await self._unless_corrected(job, lambda: action.begun)
        finally:
            self._steps.remove((action, step))
        if record.outcome == "done" and record.consent in CONSENTS:
            task.note_outcome(self._about(step, "went_through"))
        if record.outcome == "declined":
            phrase = "nobody_to_ask" if record.consent == "nobody" else "no_consent"
            words = "" if record.consent == "declined" else self._about(step, phrase)
            task.ending = "declined", f"{words} {task.went_through}".strip()
        return record

    async def _unless_corrected(self, job: Coroutine[Any, Any, T], must_finish: Callable[[], bool]) -> T:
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


def _words_of(content: str | list[dict[str, Any]]) -> str:
    return content if isinstance(content, str) else " ".join(part.get("text", "") for part in content)
