"""Starts a chat model's tool calls as tasks, and keeps each call and its result in the history."""

import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from voice_server.call.built_in_tools import BuiltInTools, Outcome
from voice_server.conversation.history import History
from voice_server.engines.protocols import Thought, ToolCall
from voice_server.tasks import prompts
from voice_server.tasks.call_tasks import CallTasks
from voice_server.tasks.runner import QUICKLY_CHECKED
from voice_server.tasks.task import Task
from voice_server.tasks.trajectory import MOST_CALLS, Trajectory, within_limits

RUNNING = "Started as task {number}. There is no result yet: you will get it when it comes."
CANCELLED, TOO_LATE = "Cancelled: not run.", "Cancelled, but it had begun and may still go through."


@dataclass(frozen=True)
class Round:
    """What came at once of the calls in one response."""

    started: Sequence[Task]
    outcomes: Sequence[Outcome]  # of built-in tools, and of calls that were not made


class ModelCalls:
    """The tool calls of one call's chat model."""

    def __init__(self, history: History, tasks: CallTasks, built_in: BuiltInTools) -> None:
        self._history, self._tasks, self._built_in = history, tasks, built_in
        self._unsettled: dict[Task, list[ToolCall]] = {}  # until their results are in the history for good
        self._this_turn: dict[Task, list[ToolCall]] = {}
        self._forms: dict[ToolCall, list[object]] = {}  # of the calls that one round has compared

    def __contains__(self, task: Task) -> bool:
        return task in self._unsettled

    def begin_turn(self) -> None:
        self._this_turn = {}

    def run(self, calls: Sequence[ToolCall], turn: str, reply: int, lead_in: str) -> Round:
        """Make the calls, which `reply` has made after the words of `lead_in`, in answer to `turn`."""
        built_in = {spec.name for spec in self._built_in.specs}
        count, self._forms = len(calls), {}
        # One call past the limit is kept, to have a result. Mistral takes no other form of id.
        calls = [
            replace(within_limits(call), id=secrets.token_hex(5)[:9]) for call in calls[: MOST_CALLS + 1]
        ]
        outcomes = {call: Outcome(prompts.too_many_calls(count)) for call in calls[MOST_CALLS:]}
        batches: dict[ToolCall | None, list[ToolCall]] = {}
        for call in calls[:MOST_CALLS]:
            tool = self._tasks.tool_named(call.name)
            if call.name in built_in:
                outcomes[call] = self._built_in.run(call, turn)
            elif refusal := self._refusal(call, [each for batch in batches.values() for each in batch]):
                outcomes[call] = Outcome(refusal)
            else:  # one that may wait for the caller holds no other's result back
                batches.setdefault(call if tool and (tool.confirm or tool.final) else None, []).append(call)
        started, results = [], {call: outcome.result for call, outcome in outcomes.items()}
        for batch in batches.values():
            started.append(
                task := self._tasks.start(turn or batch[0].name, Thought(calls=batch), worded_by="talker")
            )
            self._unsettled[task] = self._this_turn[task] = batch
            results |= dict.fromkeys(batch, RUNNING.format(number=self._built_in.number_of(task)))
        self._tasks.audience.in_focus = [*started, *(each.task for each in outcomes.values() if each.task)]
        self._history.add_calls(reply, lead_in, [(call, results[call]) for call in calls])
        self.settle()
        return Round(started, list(outcomes.values()))

    def give_results(self, task: Task, *, as_news: bool) -> None:
        given = Trajectory(task.record.entries[task.own_from :]).results
        for call in self._unsettled.get(task, ()):
            self._history.set_result(call.id, given.get(call.id, CANCELLED), is_news=as_news)

    def settle(self) -> None:
        """Put into the history the results that the model is not going to tell."""
        for task in [task for task in self._unsettled if not task.working]:
            if not task.ended.is_set():
                for call in self._unsettled[task]:
                    self._history.set_result(call.id, TOO_LATE if task.unstoppable else CANCELLED)
            elif task.worded_by != "talker" or task.record.delivery != "pending" or not task.record.result:
                self.give_results(task, as_news=False)
                del self._unsettled[task]

    def _refusal(self, call: ToolCall, beside: Sequence[ToolCall]) -> str:
        """Return why a call of one of the agent's tools is not to be made, or nothing."""
        if not self._built_in.agents_tools:
            return f"Error: there is no tool {call.name[:64]!r}."
        for task, calls in self._unsettled.items():
            if task.working and self._is_among(call, calls):
                return f"Not run again: this very call is task {self._built_in.number_of(task)}."
        tool = self._tasks.tool_named(call.name)
        made = [
            each
            for task, calls in self._this_turn.items()
            if task.record.status != "cancelled" or task.went_through or task.unstoppable
            for each in calls
        ]
        if tool and not tool.read_only and self._is_among(call, [*made, *beside]):
            return "Not run again: you have just made this very call."
        return "Error: too many tasks are running. Tell the caller." if self._tasks.is_full else ""

    def _is_among(self, call: ToolCall, others: Sequence[ToolCall]) -> bool:
        return any(
            other.name == call.name
            and any(one == two for one, two in zip(self._forms_of(call), self._forms_of(other), strict=False))
            for other in others
        )

    def _forms_of(self, call: ToolCall) -> list[object]:
        """Return a call's arguments as written, as parsed, and as its function would get them."""
        if call not in self._forms:
            forms = self._forms[call] = [call.arguments]
            tool = self._tasks.tool_named(call.name)
            with suppress(Exception):  # the runner reports bad arguments, and a validator that fails
                forms.append(given := json.loads(call.arguments))
                if tool and len(call.arguments) <= QUICKLY_CHECKED:
                    forms.append(tool.arguments.check(given))
        return self._forms[call]
