"""Starts tasks, keeps them going after a hang-up, and delivers their results."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from voice_server.agent import Agent
from voice_server.conversation.lines import callers_words
from voice_server.engines.protocols import Entry, Reasoner
from voice_server.engines.senses import Senses
from voice_server.engines.usage import charge_to
from voice_server.errors import StoreError, VoiceServerError
from voice_server.journal.failures import logged_failure
from voice_server.settings import Settings
from voice_server.store.faults import Rejected
from voice_server.store.files import Files, Owner
from voice_server.store.ledger import Ledger
from voice_server.store.records import UNCLAIMED, ActionRecord, Origin, TaskRecord, metadata_of
from voice_server.tasks.action import Ending
from voice_server.tasks.audience import Audience, Nobody
from voice_server.tasks.context import Context
from voice_server.tasks.in_flight import recover
from voice_server.tasks.loop import Loop
from voice_server.tasks.ownership import belongs_to, caller_key, is_proved
from voice_server.tasks.run_config import RunConfig
from voice_server.tasks.runner import Runner
from voice_server.tasks.slots import Slots
from voice_server.tasks.task import Task
from voice_server.tasks.timers import Timers
from voice_server.tasks.toolbox import Toolbox, Toolsets
from voice_server.tasks.trajectory import event
from voice_server.tools.threads import ToolThreads
from voice_server.tools.tool import ToolError

log = logging.getLogger("voice_server")
RETRY_SECONDS = 2

FindAgent = Callable[[Origin, str | None], Awaitable[Agent]]  # for a task with no live call, and its caller
ReasonerOf = Callable[[Agent], Reasoner]


class TaskManager:
    """The tasks, timers and toolsets of one server. They belong to no call, so they outlive a hang-up."""

    def __init__(
        self,
        find_agent: FindAgent,
        reasoner_of: ReasonerOf,
        settings: Settings,
        ledger: Ledger,
        files: Files,
        threads: ToolThreads,
        senses: Senses,
    ) -> None:
        self.reasoner_of, self.settings, self.ledger, self.files = reasoner_of, settings, ledger, files
        self.timers, self.toolsets = Timers(ledger, self._take_up_fired, self._fired), Toolsets()
        self._runner, self._senses = Runner(ledger, threads, partial(Context, self)), senses
        self._find_agent = find_agent
        self._audiences: list[Audience[Task]] = []
        self._held: dict[str, Task] = {}  # those at work, and those whose result is being told
        self._slots = Slots(settings.max_tasks)
        self._jobs: set[asyncio.Task[None]] = set()

    def config_for(self, agent: Agent) -> RunConfig:
        return RunConfig(self.reasoner_of(agent), self._runner, self.toolsets, self._senses, self.settings)

    def toolbox_of(self, agent: Agent) -> Toolbox:
        return self.config_for(agent).toolbox_of(agent)

    @property
    def unattended(self) -> int:
        """The number of tasks at work that no call started."""
        return sum(task.working and not task.record.call_id for task in self._held.values())

    def holds(self, task_id: str) -> bool:
        """Return whether this process is still working on a task, telling its result, or storing that."""
        is_held = (task := self._held.get(task_id)) is not None and task.record.delivery == "pending"
        return is_held or self.ledger.is_unsaved(task_id)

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
        """Start a task in the background.

        Args:
            audience: The call that asks. Without one, `caller` and `origin` say whose the task is.
            before: The conversation so far.
            entries: The task's first messages, instead of the plain request.
            quiet: It only follows the conversation, and is neither shown nor stored unless it acts.
        """
        record = TaskRecord(request, caller, created=self.ledger.now(), origin=origin or {})
        record.entries = [*before, *(entries or [event(callers_words(request))])]
        if audience:
            record.caller, record.call_id, record.origin = audience.caller, audience.call_id, audience.origin
        task = self._hold(record, audience or self._audience_for(record))
        task.own_from, task.quiet = len(before), quiet
        task.publish()
        self._start_work(task)
        asyncio.get_running_loop().call_soon(task.save_if_new)  # its first step may save it with more
        return task

    def cancel(self, task_id: str) -> None:
        if (task := self._held.get(task_id)) and task.working:
            task.cancel()

    def take_up(self, record: TaskRecord) -> Task:
        """Resume or deliver a stored task: a timer's, or one that another process left."""
        task = self._hold(record, self._audience_for(record))
        task.publish()
        if record.finished is None:
            self._start_work(task, resumed=True)
        else:
            self._deliver(task)
        return task

    def attach(self, audience: Audience) -> None:
        """Add a live call, which uses its agent's toolsets and is told of its caller's later results."""
        self._audiences.append(audience)
        self.toolsets.add_user(audience, lambda: audience.toolbox.agent if audience.toolbox else None)
        if audience.toolbox:
            self.toolsets.call_began(audience.toolbox.agent)

    async def carry_over(self, audience: Audience) -> None:
        """Give an audience those of its caller's tasks that are still at work or whose result is untold."""
        if not audience.caller or not is_proved(audience.origin) or audience not in self._audiences:
            return
        for task in self._held.values():
            if task.working and _is_theirs(task.record, audience) and isinstance(task.audience, Nobody):
                task.audience = audience
                if not task.parent:
                    audience.follow(task)
                task.publish()
        try:
            being_told = {task.id for task in self._held.values() if task.ended.is_set()}
            for record in await self.ledger.untold(audience.caller):
                if (
                    record.id not in self._held
                    and record.id not in being_told
                    and _is_theirs(record, audience)
                ):
                    self.take_up(record)
        except StoreError as error:
            audience.record(logged_failure("store", error))

    def detach(self, audience: Audience) -> None:
        """Remove a call that has ended. Its tasks go on with nobody listening, except the quiet ones."""
        self._audiences.remove(audience)
        if audience.toolbox:
            self.toolsets.call_ended(audience.toolbox.agent)
        self.toolsets.remove_user(audience)
        for task in [task for task in self._held.values() if task.audience is audience]:
            task.audience = Nobody()
            if task.quiet:
                task.cancel()
            if task.ended.is_set():
                del self._held[task.id]

    async def subtask(self, parent: Task, request: str) -> str:
        """Run a request as a task of its own, and return its result. Sub-tasks cannot be nested."""
        if parent.parent:
            raise ToolError("This is already a sub-task: do the work with the other tools.")
        record = TaskRecord(request, parent.record.caller, parent.record.call_id, created=self.ledger.now())
        record.entries, record.delivery = [event(request)], "told"  # to its parent
        task = self._held[record.id] = Task(record, parent.audience, self.ledger.save)
        task.state, task.agent, record.origin = parent.state, parent.agent, parent.record.origin
        task.parent, task.running = parent, parent.running
        task.publish()
        self._start_work(task)
        try:
            await task.ended.wait()
        except asyncio.CancelledError:
            # The caller must hear of what still goes through. Its parent knows of the rest.
            record.delivery, task.parent, task.went_through = "pending", None, ""
            task.cancel()
            raise
        return record.result or f"The sub-task was {record.status}."

    def folder_owner(self, task: Task) -> Owner:
        """Return whose private folder a task uses: a proved caller's, else its call's, else its own."""
        record, this_time = task.record, task.record.call_id or task.record.origin["root"]
        caller = self.ledger.project.stored_caller(record.caller)
        metadata = metadata_of(record.origin) if self.settings.store_words else {}
        if caller and is_proved(record.origin) and UNCLAIMED not in record.origin:
            return Owner(caller_key(caller, record.origin), record.caller, None, metadata, former=this_time)
        return Owner(this_time, record.caller, record.call_id, metadata)

    def screen_of(self, task_id: str, call_id: str) -> bytes:
        """Return the latest JPEG of a task's screen, or nothing if the task is not this call's."""
        task = self._held.get(task_id)
        return task.screen if task and task.audience.call_id == call_id else b""

    def spawn(
        self, job: Coroutine[Any, Any, None], *, using: Callable[[], Agent | None] | None = None
    ) -> asyncio.Task[None]:
        """Run a job until it ends or the manager closes. The agent it is `using` keeps its toolsets."""
        self._jobs.add(running := asyncio.create_task(job))
        running.add_done_callback(self._jobs.discard)
        if using:
            self.toolsets.add_user(running, using)
            running.add_done_callback(self.toolsets.remove_user)
        return running

    async def finish_actions(self) -> None:
        """Wait for the actions that are under way, and let no new one begin."""
        await self._runner.drain()

    async def aclose(self) -> None:
        """Stop all work. Unfinished tasks stay in the store, for the next start."""
        await self.timers.aclose()
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)
        await self.toolsets.aclose()

    def _take_up_fired(self, record: TaskRecord) -> None:
        self.take_up(record).from_timer = True

    def _fired(self) -> list[TaskRecord]:
        """Return the tasks of timers that are still at work, or still to be told to a live call."""
        return [task.record for task in self._held.values() if task.from_timer and self.holds(task.id)]

    def _hold(self, record: TaskRecord, audience: Audience) -> Task:
        task = self._held[record.id] = Task(record, audience, self.ledger.save)
        audience.follow(task)
        return task

    def _audience_for(self, record: TaskRecord) -> Audience[Task]:
        for audience in reversed(self._audiences):
            if (record.call_id and audience.call_id == record.call_id) or _is_theirs(record, audience):
                return audience
        return Nobody()

    def _start_work(self, task: Task, *, resumed: bool = False) -> None:
        self.spawn(self._work_in_turn(task, resumed=resumed), using=lambda: task.agent)

    async def _work_in_turn(self, task: Task, *, resumed: bool) -> None:
        # A call refuses a request that is past its limit, and one that it has taken must not wait.
        needs_slot = resumed or task.parent or not task.record.call_id
        try:
            async with self._slots.taken_by(task) if needs_slot else nullcontext():
                await self._work(task, resumed=resumed)
        except Exception as error:  # such as from a stored row that is not as it was written
            task.audience.record(logged_failure(f"task {task.id}", error, task.scrub))
            if task.record.finished is None:
                self._finish(task, ("failed", task.language.phrase("failed")))

    async def _work(self, task: Task, *, resumed: bool) -> None:
        charge_to(task.note_usage)
        try:
            agent = task.agent or await self._find_agent(task.record.origin, task.record.caller)
        except VoiceServerError as error:
            log.warning("The task %s has no agent: %s", task.id, error)
            self._finish(task, ("failed", task.language.phrase("failed")))
            return
        task.agent, task.state = agent, agent.state() if task.state is None else task.state
        task.record.origin.setdefault("language", agent.language)
        task.record.origin.setdefault("root", task.id)  # sub-tasks and timers inherit it
        await self.toolsets.open(agent)
        loop = Loop(task, agent, self.config_for(agent))
        try:
            self._finish(task, await self._run_loop(task, loop, resumed=resumed))
            await loop.in_flight.finish()  # for the audit log
        finally:
            await loop.in_flight.cancel()

    async def _run_loop(self, task: Task, loop: Loop, *, resumed: bool) -> Ending:
        try:
            if resumed and (ending := recover(task, loop.tools, await self._actions_of(task))):
                return ending
            if not loop.tools:
                return "failed", task.language.phrase("no_tools")
            return await loop.run()
        except Exception as error:
            task.audience.record(logged_failure("reasoner", error, task.scrub))
            return "failed", "" if task.quiet else task.language.phrase("failed")

    async def _actions_of(self, task: Task) -> list[ActionRecord]:
        """Read a task's part of the audit log, waiting for a store that is away."""
        while True:
            try:
                return await self.ledger.actions(task.id)
            except Rejected:
                raise
            except StoreError:
                await asyncio.sleep(RETRY_SECONDS)

    def _finish(self, task: Task, ending: Ending) -> None:
        """Store and deliver a task's result, with any outcomes of its actions that the result leaves out."""
        record = task.record
        if task.refused:
            ending = "failed", task.language.phrase("not_stored")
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
        """Hand a result to the task's audience, or leave it in the store if nobody is there."""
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
