"""The reasoner's loop for one task: take in events, think, act, until there is an answer."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from voice_server.engines.protocols import Entry, Reasoner, Thought, ToolCall, ToolSpec
from voice_server.errors import EngineError
from voice_server.journal.events import Reasoned, TaskStatus
from voice_server.reasoning import phrases
from voice_server.reasoning.prompts import ADVISE, NOTHING_TO_ADD, late_result
from voice_server.reasoning.review import Reviewer
from voice_server.reasoning.runner import Action, Runner
from voice_server.reasoning.task import Task
from voice_server.reasoning.trajectory import UNFINISHED, Trajectory, clipped, tokens_in
from voice_server.settings import Settings
from voice_server.store.records import ActionRecord
from voice_server.tools.tool import AnyTool

Ending = tuple[TaskStatus, str]
Batch = list[tuple[ToolCall, asyncio.Task[None]]]
ATTEMPTS = 2
RETRY_SECONDS = 1.0
EXPLAIN_AFTER_SECONDS = 5.0
MOST_CALLS = 16  # in one thought
ANSWER_TOKENS = 400
LONGEST_ADVICE = 400


@dataclass(frozen=True)
class Means:
    """What a loop works with."""

    model: Reasoner
    system: Entry
    tools: Mapping[str, AnyTool]
    specs: Sequence[ToolSpec]
    runner: Runner
    settings: Settings


class Loop:
    def __init__(self, task: Task, means: Means) -> None:
        self._task, self._means = task, means
        self._trajectory = Trajectory(task.record.entries)
        self._started: dict[asyncio.Task[None], Action] = {}
        self._running: dict[asyncio.Task[None], Action] = {}  # or ended, and not yet in the trajectory
        self._reviewer = (
            Reviewer(means.model, means.settings.reasoner_timeout) if means.settings.risk_review else None
        )

    async def run(self) -> Ending:
        try:
            while not self._task.cancelled.is_set():
                if ending := await (self._act() if self._trajectory.open_calls else self._think()):
                    return ending
            for call in self._trajectory.open_calls:
                self._trajectory.add_result(call.id, "Not run: the task was cancelled.", aside=True)
            return "cancelled", await self._wind_down()
        finally:
            if self._reviewer:
                self._reviewer.close()

    async def finish_actions(self) -> None:
        """Lets the tools that were left running come to their end, for the record."""
        await asyncio.gather(*self._running, return_exceptions=True)
        self._collect_late()
        self._trajectory.add_events(self._task.take_events())

    async def abandon_actions(self) -> None:
        for running in self._running:
            running.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _think(self) -> Ending | None:
        task = self._task
        self._collect_late()
        self._trajectory.add_events(task.take_events())
        if task.record.steps >= self._means.settings.task_steps:
            return "failed", phrases.OUT_OF_STEPS
        thinking = asyncio.create_task(self._ask_model())
        try:
            await self._until_interrupted(thinking)
        finally:
            thinking.cancel()
        if task.interrupted.is_set():
            thinking.add_done_callback(lambda _: thinking.cancelled() or thinking.exception())
            return None
        thought = thinking.result()
        task.record.steps += 1
        calls = self._without_advice(thought.calls[:MOST_CALLS])
        self._trajectory.add_thought(Thought(thought.text.strip(), calls))
        if thought.calls:
            return ("done", "") if task.quiet and not calls else None
        return await self._conclude(thought.text.strip())

    def _without_advice(self, calls: Sequence[ToolCall]) -> list[ToolCall]:
        """Advice is no action: it goes straight to the fast model."""
        advice = [call for call in calls if call.name == ADVISE.name and ADVISE in self._means.specs]
        for call in advice:
            self._task.audience.note(
                f"Advice for you: {clipped(call.arguments, LONGEST_ADVICE)}", advice=True
            )
        return [call for call in calls if call not in advice]

    async def _conclude(self, answer: str) -> Ending | None:
        """An answer stands only if nothing has come in that it does not know of."""
        awaited = [run for run, action in self._running.items() if not answer or action.record.consent]
        if awaited:
            await self._until_interrupted(*awaited)
            self._collect_late()
        if (
            awaited
            or self._task.cancelled.is_set()
            or any(not e.get("aside") for e in self._task.record.waiting)
        ):
            return None
        if self._task.quiet and (self._means.model.small or NOTHING_TO_ADD.fullmatch(answer)):
            return "done", ""  # with no tool's result behind it, a small model's word corrects nothing
        return "done", answer or phrases.DONE

    async def _ask_model(self) -> Thought:
        means, clock = self._means, asyncio.get_running_loop().time
        fixed = tokens_in(means.system, *map(asdict, means.specs)) + ANSWER_TOKENS
        room = max(means.model.context_tokens - fixed, ANSWER_TOKENS)
        entries = self._trajectory.prompt(room, small=means.model.small)
        if self._reviewer:
            self._reviewer.watch(entries)
        for attempt in range(1, ATTEMPTS + 1):
            try:
                await self._await_model()
                since = clock()
                async with asyncio.timeout(patience := means.settings.reasoner_timeout):
                    thought = await means.model.think([means.system, *entries], means.specs)
                break
            except TimeoutError:
                raise EngineError(
                    f"It thought for over {patience:g} s (the reasoner_timeout setting)."
                ) from None
            except Exception:
                if attempt == ATTEMPTS:
                    raise
                await asyncio.sleep(RETRY_SECONDS)
        tokens = (
            fixed - ANSWER_TOKENS + tokens_in(*entries),
            tokens_in(thought.text, *map(asdict, thought.calls)),
        )
        self._task.audience.record(Reasoned(self._task.id, round(clock() - since, 3), *tokens))
        return thought

    async def _await_model(self) -> None:
        """Its first download takes minutes, and the caller should know."""

        def explain() -> None:
            if not self._task.quiet and self._task.progress != phrases.LOADING:
                self._task.report_progress(phrases.LOADING)
                self._task.audience.say(self._task, phrases.LOADING, urgent=False)

        timer = asyncio.get_running_loop().call_later(EXPLAIN_AFTER_SECONDS, explain)
        try:
            await self._means.model.ready()
        finally:
            timer.cancel()
            if self._task.progress == phrases.LOADING:
                self._task.report_progress("")

    async def _act(self) -> Ending | None:
        task = self._task
        if task.quiet:
            task.quiet = False
            task.publish()
        task.save()
        batch = [(call, self._start(call)) for call in self._trajectory.open_calls]
        actions = [self._running[running] for _, running in batch]
        while batch and not task.interrupted.is_set():
            await self._until_interrupted(*(running for _, running in batch))
            batch = self._record_ended(batch)
        await self._leave(batch)
        task.save()
        return None if task.interrupted.is_set() or task.record.waiting else self._dead_end(actions)

    def _start(self, call: ToolCall) -> asyncio.Task[None]:
        """A call that is asked for again after an interruption is not run again."""
        # A small model is not shown the steps before a correction, so it cannot know which have ended.
        for running, action in (self._started if self._means.model.small else self._running).items():
            if (action.call.name, action.call.arguments) == (call.name, call.arguments) and action.begun:
                self._running[running] = action
                return running
        action = Action(call, ActionRecord(self._task.id, call.id, call.name, call.arguments))
        running = asyncio.create_task(
            self._means.runner.run(self._task, action, self._means.tools, self._reviewer)
        )
        self._running[running] = self._started[running] = action
        return running

    def _record_ended(self, batch: Batch) -> Batch:
        ended = {running: self._running.pop(running) for running in {run for _, run in batch if run.done()}}
        for call, running in batch:
            if action := ended.get(running):
                self._trajectory.add_result(call.id, action.record.result, aside=running.cancelled())
        return [(call, running) for call, running in batch if running not in ended]

    async def _leave(self, batch: Batch) -> None:
        """Calls that have not begun are withdrawn. The others go on, behind a placeholder."""
        await asyncio.sleep(0)  # so that each has entered the runner, and will be audited
        if unbegun := [running for _, running in batch if not self._running[running].begun]:
            for running in unbegun:
                running.cancel()
            await asyncio.wait(unbegun)
        for call, _ in self._record_ended(batch):
            self._trajectory.add_result(call.id, UNFINISHED, aside=True)

    def _collect_late(self) -> None:
        for running in [running for running in self._running if running.done()]:
            record = self._running.pop(running).record
            self._task.queue(late_result(record), aside=not record.consent)

    def _dead_end(self, actions: list[Action]) -> Ending | None:
        """A plain no needs no further thought. A small model would gloss over the other failures too."""
        if all(action.record.consent == "declined" for action in actions):
            return "declined", ""
        for action in actions:
            consent, outcome = action.record.consent, action.record.outcome
            if outcome == "declined" and (self._means.model.small or len(actions) == 1):
                phrase = phrases.NOBODY_TO_ASK if consent == "nobody" else phrases.NO_CONSENT
                return "declined", phrase.format(action=action.in_words)
            if self._means.model.small and outcome in ("denied", "failed", "unknown"):
                phrase = {"denied": phrases.DENIED, "failed": phrases.TOOL_FAILED}.get(
                    outcome, phrases.UNKNOWN
                )
                return "failed", phrase.format(action=action.in_words)
        return None

    async def _wind_down(self) -> str:
        """What the caller agreed to is not broken off halfway, and they are told that it went through."""
        for running, action in self._running.items():
            if not action.record.consent:
                running.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        return self._task.went_through

    async def _until_interrupted(self, *jobs: asyncio.Task[Thought] | asyncio.Task[None]) -> None:
        interrupted = asyncio.create_task(self._task.interrupted.wait())
        try:
            await asyncio.wait([interrupted, *jobs], return_when=asyncio.FIRST_COMPLETED)
        finally:
            interrupted.cancel()
