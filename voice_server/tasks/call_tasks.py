"""The tasks of one call: starts, steers and cancels them, for its turns, buttons and outside events."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from weakref import proxy

from voice_server.conversation.lines import callers_words
from voice_server.engines.protocols import Entry, Thought, ToolSpec
from voice_server.jobs import Jobs
from voice_server.journal import asking, events
from voice_server.store.records import TaskRecord
from voice_server.tasks import prompts
from voice_server.tasks.briefing import Briefing
from voice_server.tasks.call_audience import CallAudience, CallParts
from voice_server.tasks.manager import TaskManager
from voice_server.tasks.outside_events import OutsideEvents
from voice_server.tasks.run_config import RunConfig
from voice_server.tasks.task import Task, WordedBy
from voice_server.tasks.trajectory import Trajectory, event
from voice_server.tools.tool import AnyTool

QUICK_SECONDS = 0.7  # a tool that answers within this needs no "one moment"


class CallTasks:
    """One call's view of the `TaskManager`. It does nothing until the call has an agent with tools."""

    def __init__(self, audience: CallAudience, parts: CallParts, jobs: Jobs) -> None:
        self.audience, self._jobs = audience, jobs
        self._events, self._active, self._history = parts.events, parts.active, parts.history
        self._notes = parts.notes
        self._manager: TaskManager | None = None
        self._attachment: ExitStack | None = None
        own: CallTasks = proxy(self)  # a cycle would keep the call until it is collected
        self._briefing = Briefing(self._history, lambda: own.config.strategy())
        self._outside = OutsideEvents(own)
        self._begun: list[Task] = []  # by the newest turn
        self._reopened: list[Task] = []  # begun by the open turn, when it seemed to have ended
        self._earlier: list[Task] = []  # the same, of the newest turn
        self._to_follow = ""  # a turn that the reasoner is to check, once the fast model has answered it

    @property
    def enabled(self) -> bool:
        return self._manager is not None

    @property
    def config(self) -> RunConfig:
        assert self._manager
        return self._manager.config_for(self._active.agent)

    @property
    def tools(self) -> Sequence[ToolSpec]:
        return toolbox.specs if (toolbox := self.audience.toolbox) else ()

    def tool_named(self, name: str) -> AnyTool | None:
        return toolbox.tools.get(name) if (toolbox := self.audience.toolbox) else None

    @property
    def shown(self) -> list[Task]:
        """The audience's tasks, oldest first, without those that only follow the conversation."""
        return [task for task in self.audience.tasks if not task.quiet]

    @property
    def working(self) -> list[Task]:
        return [task for task in self.shown if task.working]

    @property
    def is_full(self) -> bool:
        return len(self.working) >= self._active.settings.max_tasks

    @property
    def is_asking(self) -> bool:
        """Whether the caller has heard some of a question that is still open."""
        return bool((question := self.audience.question) and question.asked)

    @property
    def busy(self) -> bool:
        """Whether there is more to come without another word from the caller."""
        if self.audience.notices:
            return True
        if question := self.audience.question:
            return question.agreed
        return any(not task.ended.is_set() for task in self.shown)

    def take_agent(self, manager: TaskManager | None) -> None:
        """Give new tasks the active agent's tools. Those at work keep the tools that they began with."""
        if manager and (self.enabled or self._active.agent.tools):
            self.audience.toolbox = manager.toolbox_of(self._active.agent)
            if not self.enabled:
                self._manager = manager
                self._attach()

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Within the block, the manager knows this call as live, and tells it of its caller's tasks."""
        with ExitStack() as self._attachment:
            self._attach()
            yield

    def _attach(self) -> None:
        if self._manager and self._attachment:
            self._manager.attach(self.audience)
            self._attachment.callback(self._manager.detach, self.audience)
            self._jobs.start(self._manager.carry_over(self.audience))

    async def until_ended(self) -> None:
        for task in self.shown:
            await task.ended.wait()

    def vouch(self) -> None:
        """Count the caller as proved, for this call's tasks too, and bring over their earlier ones."""
        self.audience.vouched = True
        for task in self.audience.tasks:
            task.record.origin["vouched"] = True
        if self._manager:
            self._jobs.start(self._manager.carry_over(self.audience))

    def begin_turn(self) -> None:
        """Forget what the last turn was about, and stop checking the answer to it."""
        self._begun, self.audience.asked_back = [], None
        for task in self.audience.tasks:
            if task.quiet and task.working:
                task.cancel()

    def start(
        self,
        request: str,
        thought: Thought | None = None,
        *,
        worded_by: WordedBy = "reasoner",
        brief: str = "",
    ) -> Task:
        """Start a task for the newest turn.

        `thought` holds tool calls that are chosen already. `brief` is the chat model's account of the job.
        """
        entries = [
            *map(event, () if thought else self._notes.give_to_task()),
            event(callers_words(request)),
            *[event(prompts.BRIEF.format(brief))] * (brief not in ("", request)),
        ]
        if thought:
            Trajectory(entries).add_thought(thought)
        task = self._start(request, entries, is_chosen=bool(thought))
        task.worded_by, self.audience.in_focus, self._to_follow = worded_by, [task], ""
        task.earlier_runs = {run: action for each in self._earlier for run, action in each.runs.items()}
        self._begun.append(task)
        return task

    def start_unasked(self, request: str, text: str) -> Task:
        """Start a task that the caller has not asked for. `text` is its first message."""
        task = self._start(request, [event(text)])
        task.asked_for = False
        return task

    def take_outside(self, outside: events.OutsideEvent) -> None:
        """Record an outside event, or raise `TooFrequent` if too many are waiting to be worked on."""
        if self.enabled:
            self._outside.check_room(outside)
        self._events.send(outside)

    def delegate(self, request: str, thought: Thought | None = None) -> TaskRecord | None:
        """Start a task for the talking model, or tell the caller that there are too many."""
        if self.is_full:
            self._events.send(events.SayRequested(self._active.phrase("too_many")))
            return None
        return self.start(request, thought).record

    def follow(self, turn: str) -> None:
        """Have the reasoner check the fast model's answer to this turn, once that has been heard."""
        self._to_follow = turn

    def steer(self, task: Task, text: str, *, interrupt: bool, thought: Thought | None = None) -> Task:
        """Pass a correction or an addition to a task. If that has ended, start and return another.

        With a `thought`, the task makes those calls, and the reasoner is not asked.
        """
        if not task.working:
            self.audience.drop(task)  # its result, still untold, answers what is no longer asked
            entries = [*task.record.entries[task.own_from :], event(text)]
            task = self._start(f"{task.record.request} {text}", entries)
        else:
            self._pass_on(task, text, interrupt=interrupt)
        if thought:
            task.worded_by, task.next_thought = "tool", thought
        return task

    def _pass_on(self, task: Task, text: str, *, interrupt: bool) -> None:
        # Consent for the old arguments must not outlive the words that change them.
        if self.audience.asker is task and (question := self.audience.question) and question.for_consent:
            self._events.send(asking.AnswerJudged(question.id, None, "change"))
            interrupt = True
        (task.interrupt if interrupt else task.queue)(text)

    def cancel(self, task_id: str) -> None:
        """Apply a cancel button. Ignore it if its task has ended."""
        for task in self.shown:
            if task.id == task_id and task.working:
                self.audience.drop(task)

    def read(self, happened: events.Event) -> None:
        match happened:
            case events.OutsideEvent() if self.enabled:
                self._outside.take(happened)
            case events.TurnEnded(source=source):
                self._begun, self._earlier, self._to_follow = [], [], ""
                if source == "speech":  # a turn may be typed while the reopened one is still being spoken
                    self._earlier, self._reopened = self._reopened, []
            case events.CallEnded():
                self.audience.control = None  # which holds this in turn
            case events.TurnReopened():
                self._reopened += [*self._earlier, *self._begun]
                for action in (action for task in self._begun for action in task.running):
                    action.is_kept = True
                for task in [task for task in self._begun if task.record.delivery == "pending"]:
                    # It was given half a sentence. A change that has begun goes on, to have an outcome.
                    if task.worded_by == "reasoner" or not any(action.changes for action in task.running):
                        self.audience.drop(task)
            case events.ReplyEnded(cut=False, heard=heard) if self._to_follow and not self._events.ended:
                turn, self._to_follow = self._to_follow, ""
                self._start(turn, self._briefing.to_follow(callers_words(turn), heard), quiet=True)
        # What was accepted is worked on even after a hang-up, as any task is.
        self._outside.start_waiting(all_at_once=isinstance(happened, events.CallEnded))

    def _start(
        self, request: str, entries: Sequence[Entry], *, quiet: bool = False, is_chosen: bool = False
    ) -> Task:
        assert self._manager
        before = self._briefing.before(callers_words(request), self.shown, is_chosen=is_chosen)
        task = self._manager.start(request, self.audience, before=before, entries=entries, quiet=quiet)
        task.asked_for = not quiet
        return task
