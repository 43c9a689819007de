"""The reasoner's loop for one task: take in events, think, act, until there is an answer."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial

from voice_server.engines.fitting import room_of
from voice_server.engines.protocols import Entry, Reasoner, Thought, ToolCall, ToolSpec
from voice_server.settings import Settings
from voice_server.tasks.consulting import consult
from voice_server.tasks.in_flight import InFlight
from voice_server.tasks.outcomes import words_for
from voice_server.tasks.prompts import ADVISE, NOTHING_TO_ADD
from voice_server.tasks.review import Reviewer
from voice_server.tasks.runner import Action, Runner
from voice_server.tasks.task import Ending, Task
from voice_server.tasks.toolbox import sole_driver
from voice_server.tasks.trajectory import Trajectory, clipped, tokens_in
from voice_server.tools.tool import AnyTool, Driver

MOST_CALLS = 16  # in one thought
LONGEST_ADVICE = 400
FAILURES = {"denied": "denied", "failed": "tool_failed", "unknown": "unknown"}  # each outcome's phrase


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
        patience = means.settings.reasoner_timeout
        self._reviewer = Reviewer(means.model, patience) if means.settings.risk_review else None
        run = partial(means.runner.run, task, tools=means.tools, reviewer=self._reviewer)
        self._unreported: list[Action] = []  # the model has yet to think about their results
        self.in_flight = InFlight(task, run, remembers=means.model.small)

    async def run(self) -> Ending:
        try:
            while not self._task.cancelled.is_set():
                if ending := await (self._act() if self._trajectory.open_calls else self._think()):
                    return ending
        finally:
            if self._reviewer:
                self._reviewer.close()
        for call in self._trajectory.open_calls:
            self._trajectory.add_result(call.id, "Not run: the task was cancelled.", aside=True)
        await self.in_flight.cancel(only_stoppable=True)
        await self.in_flight.finish()
        return "cancelled", self._task.went_through.strip()

    async def _think(self) -> Ending | None:
        task = self._task
        self.in_flight.collect_late()
        self._trajectory.add_events(task.take_events())
        if task.record.steps >= self._means.settings.task_steps:
            return "failed", task.language.phrase("out_of_steps")
        thinking = asyncio.create_task(self._ask_model())
        thinking.add_done_callback(
            lambda _: thinking.cancelled() or thinking.exception()
        )  # it may be dropped
        try:
            await task.until_interrupted(thinking)
        finally:
            thinking.cancel()
        unreported, self._unreported = self._unreported, []
        if task.interrupted.is_set():
            for action in unreported:
                task.add_to_result(action.in_words)
            return None
        thought = thinking.result()
        task.record.steps += 1
        text, calls = thought.text.strip(), self._without_advice(thought.calls[:MOST_CALLS])
        self._trajectory.add_thought(Thought(text, calls))
        return None if calls else await self._conclude(text, advised=bool(thought.calls))

    def _without_advice(self, calls: Sequence[ToolCall]) -> list[ToolCall]:
        """Advice is no action: it goes straight to the fast model."""
        advice = [call for call in calls if call.name == ADVISE.name and ADVISE in self._means.specs]
        for call in advice:
            hint = clipped(call.arguments, LONGEST_ADVICE)
            self._task.audience.note(f"Advice for you: {hint}", advice=True)
        return [call for call in calls if call not in advice]

    async def _conclude(self, answer: str, *, advised: bool) -> Ending | None:
        """An answer stands only if nothing has come in that it does not know of. No answer means "wait"."""
        task = self._task
        if awaited := self.in_flight.unfinished(only_agreed=bool(answer)):
            await task.until_interrupted(*awaited)
            return None
        if any(not event.get("aside") for event in task.record.waiting):
            return None
        # With no tool's result behind it, a small model's word corrects nothing.
        if task.quiet and (advised or self._means.model.small or NOTHING_TO_ADD.fullmatch(answer)):
            return "done", ""
        return ("done", answer) if answer or advised else self._without_an_answer()

    def _without_an_answer(self) -> Ending:
        """Says no more than the actions show."""
        task, actions = self._task, self.in_flight.actions
        if actions and all(action.record.outcome == "done" for action in actions):
            if actions[-1].record.consent:
                return "done", task.language.phrase("done")
            if actions[-1].changes or task.has_spoken:
                return "done", actions[-1].in_words
        return "failed", task.language.phrase("failed")

    async def _ask_model(self) -> Thought:
        means, task = self._means, self._task
        if (
            (driver := sole_driver(means.tools))
            and not task.quiet
            and task.record.entries[-1]["role"] == "user"
        ):
            return Thought(calls=[ToolCall(driver.name, "{}")])  # there is nothing to choose
        fixed = tokens_in(means.system, *map(asdict, means.specs))
        room = room_of(means.model, means.system, means.specs)
        entries = self._trajectory.prompt(room, small=means.model.small)
        if self._reviewer:
            self._reviewer.watch(entries)
        return await consult(
            task,
            means.model,
            lambda: means.model.think([means.system, *entries], means.specs),
            patience=means.settings.reasoner_timeout,
            prompt_tokens=fixed + tokens_in(*entries),
        )

    async def _act(self) -> Ending | None:
        task = self._task
        if task.quiet:
            task.quiet = False
            task.publish()
        task.save()
        actions = self._unreported = await self.in_flight.run_open_calls()
        task.save()
        return None if task.interrupted.is_set() or task.record.waiting else self._dead_end(actions)

    def _dead_end(self, actions: list[Action]) -> Ending | None:
        """A plain no needs no further thought. A small model would gloss over the other failures too."""
        if all(action.record.consent == "declined" for action in actions):
            return "declined", ""
        first, language = actions[0].record, self._task.language
        if len(actions) == 1 and first.outcome in ("done", "error"):
            tools, words = self._means.tools, first.result.removeprefix("Error: ")
            drove = isinstance(tools[first.tool], Driver)
            if drove and self._task.ending:
                return self._task.ending
            if tools[first.tool].final or (drove and (self._means.model.small or sole_driver(tools))):
                self._trajectory.add_thought(Thought(words))
                return "failed" if drove and first.outcome == "error" else "done", words
        for action in actions:
            consent, outcome = action.record.consent, action.record.outcome
            if outcome == "declined" and (self._means.model.small or len(actions) == 1):
                phrase = "nobody_to_ask" if consent == "nobody" else "no_consent"
                return "declined", language.phrase(phrase, action=words_for(action.record, language))
            if self._means.model.small and outcome in FAILURES:
                return "failed", language.phrase(FAILURES[outcome], action=words_for(action.record, language))
        return None
