"""Follows a task's tool calls from start to result, across corrections and across a restart."""

import asyncio
from collections.abc import Mapping, Sequence

from voice_server.engines.protocols import ToolCall
from voice_server.store.records import ActionRecord
from voice_server.tasks.action import Action, Ending, outcome_in_words, words_for
from voice_server.tasks.prompts import late_result
from voice_server.tasks.review import Reviewer
from voice_server.tasks.runner import Runner
from voice_server.tasks.task import Task
from voice_server.tasks.trajectory import UNFINISHED, Trajectory
from voice_server.tools.tool import AnyTool

Run = asyncio.Task[None]
Batch = list[tuple[ToolCall, Run]]


class InFlight:
    """The tool calls that a task has started. A result may come after the task has moved on."""

    def __init__(
        self, task: Task, runner: Runner, tools: Mapping[str, AnyTool], reviewer: Reviewer | None
    ) -> None:
        self._task, self._runner, self._tools, self._reviewer = task, runner, tools, reviewer
        self._trajectory = Trajectory(task.record.entries)
        self._started = task.runs
        self._awaited: dict[Run, Action] = {}  # their results are not in the trajectory yet

    @property
    def actions(self) -> list[Action]:
        """Every action so far, in the order that they were started."""
        return list(self._started.values())

    async def run_open_calls(self, *, may_repeat: bool) -> list[Action]:
        """Run the calls of the last thought, and add their results to the trajectory.

        If the task is interrupted, withdraw those that have not begun, and give the rest a placeholder.
        Without `may_repeat`, a call that has ended before gets its old result.
        """
        batch: Batch = []
        for call in self._trajectory.open_calls:
            batch.append((call, self._join(call, batch, may_repeat=may_repeat) or self._start(call)))
        actions = [self._awaited[run] for _, run in batch]
        while batch and not self._task.interrupted.is_set():
            await self._task.until_interrupted(*(run for _, run in batch))
            batch = self._record_ended(batch)
        await _cancel([run for _, run in batch if not self._awaited[run].begun])
        for call, run in self._record_ended(batch):
            self._awaited[run].overtaken = True
            self._trajectory.add_result(call.id, UNFINISHED, aside=True)
        return actions

    def unfinished(self, *, only_agreed: bool = False) -> list[Run]:
        return [run for run, action in self._awaited.items() if action.record.consent or not only_agreed]

    def collect_late(self) -> None:
        """Queue each result that came after its placeholder as an event."""
        for run in [run for run in self._awaited if run.done()]:
            record = self._awaited.pop(run).record
            self._task.queue(late_result(record), aside=not record.consent)

    async def finish(self) -> None:
        """Wait for the calls that are still running, and collect their results."""
        await asyncio.gather(*self._awaited, return_exceptions=True)
        self.collect_late()

    async def cancel(self, *, only_stoppable: bool = False) -> None:
        await _cancel(
            [run for run, each in self._awaited.items() if not (only_stoppable and each.must_finish)]
        )

    def _join(self, call: ToolCall, batch: Batch, *, may_repeat: bool) -> Run | None:
        """Return the run of the same call, if that is under way or the turn has made that change already.

        A run stands for one call of a batch, and an earlier task's for one call in all.
        """
        earlier, taken = self._task.earlier_runs, {run for _, run in batch}
        changes = {run: action for run, action in reversed(earlier.items()) if action.changes}
        for run, action in ((self._awaited if may_repeat else self._started) | changes).items():
            same = (action.record.tool, action.record.arguments) == (call.name, call.arguments)
            if same and action.begun and run not in taken and not (action.drives and run.done()):
                earlier.pop(run, None)
                self._awaited[run] = self._started[run] = action
                action.overtaken = False
                return run
        return None

    def _start(self, call: ToolCall) -> Run:
        action = Action.of(self._task.id, call, self._tools.get(call.name))
        run = self._runner.start(self._task, action, self._tools, self._reviewer)
        self._awaited[run] = self._started[run] = action
        return run

    def _record_ended(self, batch: Batch) -> Batch:
        """Add the results of the runs that have ended, and return the rest of the batch."""
        ended = {run: self._awaited.pop(run) for _, run in batch if run.done()}
        for call, run in batch:
            if action := ended.get(run):
                self._trajectory.add_result(call.id, action.record.result, aside=run.cancelled())
        return [(call, run) for call, run in batch if run not in ended]


def recover(task: Task, tools: Mapping[str, AnyTool], actions: Sequence[ActionRecord]) -> Ending | None:
    """Bring a task that a dead process left into line with the audit log, so that no action runs twice.

    Return how the task ends, or None if it can go on. Calls that never began stay open, and are run then.
    """
    if lost := [action for action in actions if action.outcome == "unknown" and action.ended is None]:
        return "unknown", " ".join(
            task.language.phrase("unknown", action=words_for(action, task.language)) for action in lost
        )
    for action in actions:
        tool = tools.get(action.tool)
        if action.consent or not (tool and tool.read_only):
            task.note_outcome(outcome_in_words(action, task.language, final=bool(tool and tool.final)))
    if task.record.status != "working":
        return task.record.status, task.record.result or task.went_through
    trajectory = Trajectory(task.record.entries)
    still_open = {call.id for call in trajectory.open_calls}
    unfinished = {
        entry.get("tool_call_id") for entry in task.record.entries if entry["content"] == UNFINISHED
    }
    for action in actions:
        if action.tool_call_id in still_open and action.outcome != "withdrawn":
            still_open.remove(action.tool_call_id)
            trajectory.add_result(action.tool_call_id, action.result)
        elif action.tool_call_id in unfinished:
            task.queue(late_result(action), aside=not action.consent)
    if task.record.waiting:  # the caller may have corrected the request
        for call_id in still_open:
            trajectory.add_result(call_id, "Not run: the request changed.", aside=True)
    return None


async def _cancel(runs: list[Run]) -> None:
    for run in runs:
        run.cancel()
    await asyncio.gather(*runs, return_exceptions=True)
