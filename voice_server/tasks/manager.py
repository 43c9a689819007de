"""The tasks of one server. They belong here and not to a call, so they outlive a hang-up."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from voice_server.agent import Agent
from voice_server.engines.protocols import Entry, Reasoner
from voice_server.engines.senses import Senses
from voice_server.errors import StoreError, VoiceServerError
from voice_server.journal.failures import logged_failure
from voice_server.settings import Settings
from voice_server.store.files import Files, Owner
from voice_server.store.ledger import Ledger
from voice_server.store.records import UNCLAIMED, Origin, TaskRecord, metadata_of
from voice_server.tasks.audience import Audience, Nobody
from voice_server.tasks.context import Context
from voice_server.tasks.driver_context import DriverContext, Gear
from voice_server.tasks.loop import Loop, Means
from voice_server.tasks.ownership import belongs_to, caller_key, is_proved
from voice_server.tasks.prompts import callers_words
from voice_server.tasks.recovery import recover
from voice_server.tasks.runner import Runner
from voice_server.tasks.task import Ending, Task
from voice_server.tasks.timers import Timers
from voice_server.tasks.toolbox import Toolbox, Toolsets
from voice_server.tasks.trajectory import event
from voice_server.tools.threads import ToolThreads
from voice_server.tools.tool import ToolError

log = logging.getLogger("voice_server")


POLL_SECONDS, CONCLUDE_SECONDS = 0.05, 5

FindAgent = Callable[[Origin, str | None], Awaitable[Agent]]  # for a task with no live call, and its caller


class TaskManager:
    def __init__(
        self,
        find_agent: FindAgent,
        reasoner: Reasoner,
        settings: Settings,
        ledger: Ledger,
        files: Files,
        threads: ToolThreads,
        senses: Senses,
    ) -> None:
        self.reasoner, self.settings, self.ledger = reasoner, settings, ledger
        self.timers = Timers(ledger, self.take_up)
        self._find_agent, self._toolsets = find_agent, Toolsets()
        self._runner = Runner(ledger, threads, self)
        self._files, self._senses = files, senses
        self._audiences: list[Audience] = []
        self._held: dict[str, Task] = {}  # those at work, and those whose result is being told
        self._subtasks: set[Task] = set()
        self._jobs: set[asyncio.Task[None]] = set()

    def toolbox_of(self, agent: Agent) -> Toolbox:
        advises = self.settings.arrangement == "advise" and not self.reasoner.small
        return Toolbox(agent, self._toolsets, small=self.reasoner.small, advises=advises)

    @property
    def unattended(self) -> int:
        return sum(task.working and not task.record.call_id for task in self._held.values())

    def holds(self, task_id: str) -> bool:
        return (task := self._held.get(task_id)) is not None and task.record.delivery == "pending"

    def start(
        self,
        request: str,
        audience: Audience | None = None,
        *,
        caller: str | None = None,
        before: Sequence[Entry] = (),
        entries: Sequence[Entry] = (),
        quiet: bool = False,
        origin: Origin | None = None,
    ) -> Task:
        """`before` is the conversation so far, and `entries` stand in for the plain request."""
        record = TaskRecord(request, caller, created=self.ledger.now(), origin=origin or {})
        record.entries = [*before, *(entries or [event(callers_words(request))])]
        if audience:
            record.caller, record.call_id, record.origin = audience.caller, audience.call_id, audience.origin
        task = self._hold(record, audience or self._audience_for(record))
        task.own_from, task.quiet = len(before), quiet
        task.publish()
        self.spawn(self._work(task))
        return task

    def cancel(self, task_id: str) -> None:
        if (task := self._held.get(task_id)) and task.working:
            task.cancel()

    def take_up(self, record: TaskRecord) -> None:
        """A task from the store: a timer's, or one that another process left."""
        task = self._hold(record, self._audience_for(record))
        task.publish()
        if record.finished is None:
            self.spawn(self._work(task, resumed=True))
        else:
            self._deliver(task)

    async def attach(self, audience: Audience) -> None:
        self._audiences.append(audience)
        await self.carry_over(audience)

    async def carry_over(self, audience: Audience) -> None:
        """The same caller's tasks that are still at work or untold become this audience's."""
        if not audience.caller or not is_proved(audience.origin) or audience not in self._audiences:
            return
        for task in self._held.values():
            if task.working and _is_theirs(task.record, audience) and isinstance(task.audience, Nobody):
                task.audience = audience
                if task not in self._subtasks:
                    audience.follow(task)
                task.publish()
        try:
            for record in await self.ledger.untold(audience.caller):
                if record.id not in self._held and _is_theirs(record, audience):
                    self.take_up(record)
        except StoreError as error:
            audience.record(logged_failure("store", error))

    def detach(self, audience: Audience) -> None:
        self._audiences.remove(audience)
        for task in [task for task in self._held.values() if task.audience is audience]:
            task.audience = Nobody()
            if task.quiet:
                task.cancel()
            if task.ended.is_set():
                del self._held[task.id]

    async def subtask(self, parent: Task, request: str) -> str:
        if parent in self._subtasks:
            raise ToolError("This is already a sub-task: do the work with the other tools.")
        record = TaskRecord(request, parent.record.caller, parent.record.call_id, created=self.ledger.now())
        record.entries, record.delivery = [event(request)], "told"  # to its parent
        task = self._held[record.id] = Task(record, parent.audience, self.ledger.save)
        task.state, task.toolbox, record.origin = parent.state, parent.toolbox, parent.record.origin
        task.parent, task.unstoppable = parent, parent.unstoppable
        self._subtasks.add(task)
        task.publish()
        self.spawn(self._work(task))
        try:
            await task.ended.wait()
        except asyncio.CancelledError:
            # The caller must hear of what still goes through. Its parent knows of the rest.
            record.delivery, task.parent, task.went_through = "pending", None, ""
            task.cancel()
            raise
        finally:
            self._subtasks.discard(task)
        return record.result or f"The sub-task was {record.status}."

    async def set_timer(self, task: Task, seconds: float, text: str, *, wakes_reasoner: bool) -> None:
        await self.timers.set(task, seconds, text, wakes_reasoner=wakes_reasoner)

    async def cancel_timers(self, task: Task) -> list[str]:
        return await self.timers.cancel(task)

    @property
    def data_dir(self) -> Path:
        return self.settings.data_dir

    async def has_private_folder(self, task: Task) -> bool:
        return await self._files.has_folder(self._whose_folder(task))

    async def private_folder(self, task: Task) -> Path:
        return await self._files.folder(self._whose_folder(task))

    def _whose_folder(self, task: Task) -> Owner:
        """A proved caller's lasts from call to call. Otherwise it is the call's, or else the task's."""
        record, this_time = task.record, task.record.call_id or task.record.origin["root"]
        caller = self.ledger.project.stored_caller(record.caller)
        metadata = metadata_of(record.origin) if self.settings.store_words else {}
        if caller and is_proved(record.origin) and UNCLAIMED not in record.origin:
            return Owner(caller_key(caller, record.origin), record.caller, None, metadata, former=this_time)
        return Owner(this_time, record.caller, record.call_id, metadata)

    def driver_context_for(self, task: Task, context: Context) -> DriverContext:
        if task.listener:
            raise ToolError("This task is already working on a screen. Wait for that to end.")
        return DriverContext(task, context, Gear(self.reasoner, self._runner, self._senses, self.settings))

    def screen_of(self, task_id: str, call_id: str) -> bytes:
        task = self._held.get(task_id)
        return task.screen if task and task.audience.call_id == call_id else b""

    def spawn(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._jobs.add(running := asyncio.create_task(job))
        running.add_done_callback(self._jobs.discard)
        return running

    async def finish_actions(self) -> None:
        """Returns when no action is under way, and lets no other begin. Their tasks get a moment to end."""
        self._runner.stopping = True
        while acting := set(self._runner.acting):
            while self._runner.acting:
                await asyncio.sleep(POLL_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(CONCLUDE_SECONDS):
                    for task in acting:
                        await task.ended.wait()
        self._runner.stopped = True

    async def aclose(self) -> None:
        """Unfinished tasks stay in the store, for the next start."""
        await self.timers.aclose()
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)
        await self._toolsets.aclose()

    def _hold(self, record: TaskRecord, audience: Audience) -> Task:
        task = self._held[record.id] = Task(record, audience, self.ledger.save)
        audience.follow(task)
        return task

    def _audience_for(self, record: TaskRecord) -> Audience:
        for audience in reversed(self._audiences):
            if (record.call_id and audience.call_id == record.call_id) or _is_theirs(record, audience):
                return audience
        return Nobody()

    async def _work(self, task: Task, *, resumed: bool = False) -> None:
        try:
            toolbox = task.toolbox or self.toolbox_of(
                await self._find_agent(task.record.origin, task.record.caller)
            )
        except VoiceServerError as error:
            log.warning("The task %s has no agent: %s", task.id, error)
            self._finish(task, ("failed", task.language.phrase("failed")))
            return
        task.toolbox, task.state = toolbox, toolbox.agent.state() if task.state is None else task.state
        task.record.origin.setdefault("language", toolbox.agent.language)
        task.record.origin.setdefault("root", task.id)  # sub-tasks and timers inherit it
        await toolbox.open()
        means = Means(
            self.reasoner,
            toolbox.system_in(task.language),
            toolbox.tools,
            toolbox.reasoners_specs,
            self._runner,
            self.settings,
        )
        loop = Loop(task, means)
        try:
            self._finish(task, await self._ending(task, loop, resumed=resumed))
            await loop.in_flight.finish()  # for the audit log
        finally:
            await loop.in_flight.cancel()

    async def _ending(self, task: Task, loop: Loop, *, resumed: bool) -> Ending:
        try:
            if resumed and (ending := recover(task, await self.ledger.actions(task.id))):
                return ending
            if not (task.toolbox and task.toolbox.tools):
                return "failed", task.language.phrase("no_tools")
            return await loop.run()
        except Exception as error:
            task.audience.record(logged_failure("reasoner", error, task.scrub))
            return "failed", "" if task.quiet else task.language.phrase("failed")

    def _finish(self, task: Task, ending: Ending) -> None:
        record = task.record
        (record.status, record.result), record.finished = ending, self.ledger.now()
        untold = (task.postscript if record.status == "done" else task.went_through).strip()
        if untold not in record.result:
            record.result = f"{record.result} {untold}".strip()
        task.quiet &= not record.result
        task.ended.set()
        task.publish()
        task.save()
        self._deliver(task)

    def _deliver(self, task: Task) -> None:
        record = task.record
        too_old = self.ledger.now() - (record.finished or 0) > self.settings.result_lifetime
        if record.delivery == "pending" and (too_old or not record.result):
            task.close("stale")
        if record.delivery == "pending" and not isinstance(task.audience, Nobody):
            task.audience.tell(task)
        else:
            del self._held[task.id]


def _is_theirs(record: TaskRecord, audience: Audience) -> bool:
    return belongs_to(record, audience.caller, audience.origin)
