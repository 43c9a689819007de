"""A task's tool calls from their start to their results, which may come after the task has moved on."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from voice_server.engines.protocols import ToolCall
from voice_server.store.records import ActionRecord
from voice_server.tasks.prompts import late_result
from voice_server.tasks.runner import Action
from voice_server.tasks.task import Task
from voice_server.tasks.trajectory import UNFINISHED, Trajectory

Run = asyncio.Task[None]
Batch = list[tuple[ToolCall, Run]]


class InFlight:
    """With `remembers`, a call that has ended is not run again either: a small model overlooks that."""

    def __init__(
        self, task: Task, run: Callable[[Action], Coroutine[Any, Any, None]], *, remembers: bool
    ) -> None:
        self._task, self._run, self._remembers = task, run, remembers
        self._trajectory = Trajectory(task.record.entries)
        self._started: dict[Run, Action] = {}
        self._awaited: dict[Run, Action] = {}  # their results are not in the trajectory yet

    async def run_open_calls(self) -> list[Action]:
        """Returns when each has its result or, if the task is interrupted, a placeholder."""
        batch = [(call, self._start(call)) for call in self._trajectory.open_calls]
        actions = [self._awaited[run] for _, run in batch]
        while batch and not self._task.interrupted.is_set():
            await self._task.until_interrupted(*(run for _, run in batch))
            batch = self._record_ended(batch)
        await asyncio.sleep(0)  # so that each has entered the runner, and will be audited
        await _cancel([run for _, run in batch if not self._awaited[run].begun])
        for call, run in self._record_ended(batch):
            self._awaited[run].overtaken = True
            self._trajectory.add_result(call.id, UNFINISHED, aside=True)
        return actions

    def unfinished(self, *, only_agreed: bool = False) -> list[Run]:
        return [run for run, action in self._awaited.items() if action.record.consent or not only_agreed]

    @property
    def actions(self) -> list[Action]:
        return list(self._started.values())

    def collect_late(self) -> None:
        """Results that came after their placeholder become events."""
        for run in [run for run in self._awaited if run.done()]:
            record = self._awaited.pop(run).record
            self._task.queue(late_result(record), aside=not record.consent)

    async def finish(self) -> None:
        await asyncio.gather(*self._awaited, return_exceptions=True)
        self.collect_late()

    async def cancel(self, *, only_stoppable: bool = False) -> None:
        await _cancel(
            [run for run, each in self._awaited.items() if not (only_stoppable and each.must_finish)]
        )

    def _start(self, call: ToolCall) -> Run:
        """A call that is asked for again while it is in flight is joined, and not run twice."""
        for run, action in (self._started if self._remembers else self._awaited).items():
            same = (action.call.name, action.call.arguments) == (call.name, call.arguments)
            if same and action.begun and not (action.drives and run.done()):
                self._awaited[run], action.overtaken = action, False
                return run
        action = Action(call, ActionRecord(self._task.id, call.id, call.name, call.arguments))
        run = asyncio.create_task(self._run(action))
        self._awaited[run] = self._started[run] = action
        return run

    def _record_ended(self, batch: Batch) -> Batch:
        ended = {run: self._awaited.pop(run) for run in {run for _, run in batch if run.done()}}
        for call, run in batch:
            if action := ended.get(run):
                self._trajectory.add_result(call.id, action.record.result, aside=run.cancelled())
        return [(call, run) for call, run in batch if run not in ended]


async def _cancel(runs: list[Run]) -> None:
    for run in runs:
        run.cancel()
    await asyncio.gather(*runs, return_exceptions=True)
