"""The reasoner's loop for one task: take in events, think, act, until there is an answer."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import asdict

from voice_server.agent import Agent
from voice_server.engines.fitting import room_of
from voice_server.engines.protocols import Entry, Thought, ToolCall, ToolSpec
from voice_server.tasks.action import Action, Ending, result_in_words
from voice_server.tasks.audience import Nobody
from voice_server.tasks.in_flight import InFlight
from voice_server.tasks.prompts import ADVISE, too_many_calls
from voice_server.tasks.run_config import RunConfig
from voice_server.tasks.small import Strategy
from voice_server.tasks.task import Task
from voice_server.tasks.toolbox import sole_driver
from voice_server.tasks.trajectory import MOST_CALLS, Trajectory, clipped, tokens_in, within_limits

log = logging.getLogger("voice_server")
LONGEST_ADVICE = 400


class Loop:
    """Works on one task, with the tools that its agent has when the loop is made."""

    def __init__(self, task: Task, agent: Agent, config: RunConfig) -> None:
        self._task, self._agent, self._config = task, agent, config
        self.tools = config.toolbox_of(agent).tools
        self._trajectory = Trajectory(task.record.entries)
        self._reviewer = config.new_reviewer()
        self._preambles: dict[Strategy, tuple[Entry, list[ToolSpec]]] = {}
        self._unreported: list[Action] = []  # the model has yet to think about their results
        self.in_flight = InFlight(task, config.runner, self.tools, self._reviewer)

    async def run(self) -> Ending:
        """Think and act until the task ends or is cancelled. Tool calls may be left in flight."""
        ending, task = await self._until_ended(), self._task
        # Otherwise each task of a call would keep a copy of the conversation.
        del task.record.entries[: task.own_from]
        task.own_from = 0
        return ending

    async def _until_ended(self) -> Ending:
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
        if task.record.steps >= self._config.settings.task_steps:
            return "failed", task.language.phrase("out_of_steps")
        shown = 0 if task.next_thought else len(task.unread)
        thinking = asyncio.create_task(self._next_thought())
        # After an interruption, nobody reads its exception.
        thinking.add_done_callback(lambda _: thinking.cancelled() or thinking.exception())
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
        del task.unread[:shown]
        text = thought.text.strip()
        calls = self._pass_on_advice([within_limits(call) for call in thought.calls[:MOST_CALLS]])
        if len(thought.calls) > MOST_CALLS:
            task.queue(f"({too_many_calls(len(thought.calls))})", aside=True)
        self._trajectory.add_thought(Thought(text, calls, thought.opaque))
        return None if calls else await self._conclude(text, advised=bool(thought.calls))

    async def _next_thought(self) -> Thought:
        task, driver = self._task, sole_driver(self.tools)
        if chosen := task.next_thought:
            task.next_thought = None
            return chosen
        if driver and not task.quiet and task.record.entries[-1]["role"] == "user":
            return Thought(calls=[ToolCall(driver.name, "{}")])  # there is nothing to choose
        return await self._config.consult(task, self._ask_model)

    async def _ask_model(self) -> tuple[Thought, int]:
        """Write the prompt and send it. This runs once the model is ready, when it is known which one."""
        model, strategy = self._config.model, self._config.strategy()
        system, specs = self._preamble(strategy)
        visible = Trajectory(list(strategy.visible(self._task.record.entries)))
        entries = visible.prompt(room_of(model, system, specs))
        if self._reviewer:
            self._reviewer.watch(entries)
        return await model.think([system, *entries], specs), tokens_in(system, *map(asdict, specs), *entries)

    def _preamble(self, strategy: Strategy) -> tuple[Entry, list[ToolSpec]]:
        """Return the system message and the tools. They are made once, to stay in the model's cache."""
        if strategy not in self._preambles:
            toolbox = self._config.toolbox_of(self._agent)
            specs = [spec for spec in toolbox.reasoners_specs if spec.name in self.tools or spec is ADVISE]
            self._preambles[strategy] = toolbox.system_in(self._task.language), specs
        return self._preambles[strategy]

    def _pass_on_advice(self, calls: Sequence[ToolCall]) -> list[ToolCall]:
        """Give the chat model any advice among the calls, and return the others, which are actions."""
        offered = any(ADVISE in specs for _, specs in self._preambles.values())
        advice = [call for call in calls if offered and call.name == ADVISE.name]
        for call in advice:
            hint = clipped(call.arguments, LONGEST_ADVICE)
            self._task.audience.note(f"Advice for you: {hint}", advice=True)
        return [call for call in calls if call not in advice]

    async def _conclude(self, answer: str, *, advised: bool) -> Ending | None:
        """End the task with the model's answer, unless there is news that the model has not seen.

        An empty answer means "wait for the tools that are still running".
        """
        task = self._task
        if awaited := self.in_flight.unfinished(only_agreed=bool(answer)):
            await task.until_interrupted(*awaited)
            return None
        if any(not event.get("aside") for event in task.record.waiting):
            return None
        # The strategy is that of the model which answered, and that may have been the fallback.
        if task.quiet and (advised or self._config.strategy().has_nothing_to_add(answer)):
            return "done", ""
        return ("done", answer) if answer or advised else self._ending_without_answer()

    def _ending_without_answer(self) -> Ending:
        """Return an ending that claims no more than the actions show."""
        task, actions = self._task, self.in_flight.actions
        if actions and all(action.record.outcome == "done" for action in actions):
            if actions[-1].record.consent:
                return "done", task.language.phrase("done")
            if actions[-1].changes or task.has_spoken:
                return "done", actions[-1].in_words
        log.warning("The task %s has failed, since the reasoner's answer was empty.", task.id)
        return "failed", task.language.phrase("failed")

    async def _act(self) -> Ending | None:
        task = self._task
        if task.quiet:
            task.quiet = False
            task.publish()
        task.save()
        may_repeat = self._config.strategy().may_repeat_calls
        actions = self._unreported = await self.in_flight.run_open_calls(may_repeat=may_repeat)
        task.succeeded = all(action.record.outcome == "done" for action in actions)
        task.save()
        has_news = any(
            not event.get("aside") or task.worded_by == "reasoner" for event in task.record.waiting
        )
        return None if task.interrupted.is_set() or has_news else self._ending_after(actions)

    def _ending_after(self, actions: list[Action]) -> Ending | None:
        """Return how the task ends, if these results need no further thought."""
        if all(action.record.consent == "declined" for action in actions):
            return "declined", ""
        strategy, first = self._config.strategy(), actions[0]  # for the model that would read them
        if len(actions) == 1 and first.record.outcome in ("done", "error"):
            if first.drives and self._task.driver_ending:
                return self._task.driver_ending
            if first.final or (first.drives and (sole_driver(self.tools) or not strategy.rewords_drivers)):
                words, self._task.worded_by = first.record.result.removeprefix("Error: "), "tool"
                self._trajectory.add_thought(Thought(words))
                return "failed" if first.drives and first.record.outcome == "error" else "done", words
        if ending := self._ending_without_reasoner(actions):
            self._trajectory.add_thought(Thought(ending[1]))
            return ending
        self._task.worded_by = "reasoner"
        return strategy.failure(actions, self._task.language)

    def _ending_without_reasoner(self, actions: list[Action]) -> Ending | None:
        """Return the results in plain words, if the chat model is to tell them or they need no model."""
        task = self._task
        is_late = any(action.overtaken and action.record.consent for action in self.in_flight.actions)
        if (
            task.worded_by == "reasoner"
            or is_late
            or any(each.record.outcome == "declined" for each in actions)
        ):
            return None
        is_for_talker = task.worded_by == "talker" and not isinstance(task.audience, Nobody)
        words = [
            result_in_words(action.record, task.language, at_any_length=is_for_talker) for action in actions
        ]
        if not all(words) or (task.worded_by == "talker" and not is_for_talker):
            return None
        return "done" if all(
            each.record.outcome in ("done", "error") for each in actions
        ) else "failed", " ".join(words)
