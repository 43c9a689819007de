"""Carries out what each turn, button and outside event means for a call's tasks."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from voice_server.call.briefing import Briefing
from voice_server.call.desk.announcer import Announcer
from voice_server.call.desk.plans import Plan, plan_answer, plan_steering
from voice_server.call.desk.questions import Questions
from voice_server.call.desk.reporter import Reporter
from voice_server.engines.protocols import Entry, Router, Thought, ToolSpec
from voice_server.errors import StoreError, Unavailable
from voice_server.journal import events
from voice_server.journal.commands import Approve, CancelTask
from voice_server.tasks import prompts
from voice_server.tasks.manager import TaskManager
from voice_server.tasks.task import Task
from voice_server.tasks.trajectory import Trajectory, event

if TYPE_CHECKING:
    from voice_server.call.call import Call

STORE_SECONDS = 2.0  # that an acknowledgement waits for its task to be on disk


class Desk:
    def __init__(self, call: "Call", task_manager: TaskManager) -> None:
        self._call, self._task_manager = call, task_manager
        self._wake = asyncio.Event()
        self._announcer = Announcer(call.journal, self._wake.set)
        self._questions = Questions(
            call.journal, self._announcer, call.dictation, call.control.keypad, call.settings.consent_timeout
        )
        self._reporter = Reporter(call, self._announcer, self._questions)
        self._briefing = Briefing(call.history, small=task_manager.reasoner.small)
        self._begun: Task | None = None  # by the newest turn
        self._unfollowed = ""  # a turn that only the fast model has answered
        self._events_read = len(call.journal.events)
        self.take_agent()

    @property
    def fast_models_tools(self) -> Sequence[ToolSpec]:
        """With no router, the fast model calls tools itself."""
        return () if self._router else self.tools

    @property
    def tools(self) -> Sequence[ToolSpec]:
        return self._toolbox.specs

    @property
    def is_asking(self) -> bool:
        return bool((question := self._questions.open) and question.asked)

    @property
    def _router(self) -> Router | None:
        return None if self._call.model_calls_tools() else self._call.engines.router

    @property
    def busy(self) -> bool:
        """Whether there is more to come without another word from the caller."""
        asking = (question := self._questions.open) and question.task
        working = any(not task.ended.is_set() and task is not asking for task in self._tasks)
        return bool(self._announcer.waiting) or (working and not asking) or bool(question and question.agreed)

    @property
    def _tasks(self) -> list[Task]:
        return [task for task in self._reporter.tasks if not task.quiet]

    def take_agent(self) -> None:
        """Tasks that are at work keep the tools that they began with."""
        self._toolbox = self._reporter.toolbox = self._task_manager.toolbox_of(self._call.agent)

    def note_vouched(self) -> None:
        """The caller is now proved, for this call's tasks too, and may hear of their earlier ones."""
        for task in self._reporter.tasks:
            task.record.origin["vouched"] = True
        self._call.spawn(lambda: self._task_manager.carry_over(self._reporter))

    async def until_tasks_end(self) -> None:
        for task in self._tasks:
            await task.ended.wait()

    async def run(self) -> None:
        following = asyncio.create_task(self._follow_journal())
        try:
            await self._task_manager.attach(self._reporter)
            while True:
                self._wake.clear()
                self._catch_up()
                dues = [due for due in (self._announcer.offer_next(), self._questions.close_if_due()) if due]
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(dues) - self._call.journal.now() if dues else None):
                        await self._wake.wait()
        finally:
            following.cancel()
            self._catch_up()
            self._questions.close()
            self._task_manager.detach(self._reporter)

    async def plan(self, text: str, *, turn_has_ended: bool = False) -> Plan:
        text, tongue = self._call.dictation.reveal(text), self._call.tongue
        cues = tongue.heard.cues
        needs_tools = await self._needs_tools(text)
        self._catch_up()
        if question := self._questions.open:
            heard_out = self._questions.heard_out(question, turn_has_ended=turn_has_ended)
            if plan := plan_answer(text, question, tongue, heard_out=heard_out):
                return plan
        if plan := plan_steering(text, self._tasks, question, tongue):
            return plan
        # If that task has done something, "cancel that" asks for it to be undone.
        if (
            (asking := self._reporter.asking)
            and not asking.went_through
            and cues.steering_in(text) == "cancel"
        ):
            return Plan("cancel", tongue.spoken.phrase("cancelled"))
        continues = self._reporter.asking or (self._tasks and cues.follows_up(text))
        if not needs_tools and not (continues and self._router and not cues.is_courtesy(text)):
            return Plan("chat")
        if self._is_full():
            return Plan("refuse", tongue.spoken.phrase("too_many"))
        if self._call.settings.arrangement == "advise" and not self._call.engines.chat_model.small:
            return Plan("work")
        ways = tongue.spoken.acknowledgements
        return Plan("work", ways[len(self._tasks) % len(ways)])

    async def take(self, text: str) -> str | None:
        """Acts on a turn that has ended. Returns the words to say, unless the fast model is to reply."""
        plan = await self.plan(text, turn_has_ended=True)
        self._begun, self._reporter.asking = None, None
        for task in self._reporter.tasks:
            if task.quiet and task.working:  # what it was following is no longer the last word
                task.cancel()
        tasks = self._carry_out(plan, text)
        self._reporter.in_focus = next(iter(tasks), None)
        self._call.journal.record(events.Routed(plan.route, tasks[0].id if tasks else None))
        try:
            async with asyncio.timeout(STORE_SECONDS):
                await asyncio.gather(*(task.save() for task in tasks))
        except (StoreError, TimeoutError) as error:
            self._call.report("store", error)
        return plan.words

    def dispatch(self, text: str, thought: Thought | None = None) -> Task | None:
        """The model that talks has called tools in a reply that was released, or has delegated the turn."""
        if self._is_full():
            self._call.journal.record(events.SayRequested(self._call.tongue.spoken.phrase("too_many")))
            return None
        entries = [event(prompts.callers_words(text))]
        if thought:
            Trajectory(entries).add_thought(thought)
        self._begun = self._reporter.in_focus = self._start(text, entries=entries)
        return self._begun

    def press(self, button: Approve | CancelTask) -> None:
        """One that is out of date does nothing."""
        if isinstance(button, Approve):
            self._questions.press(button.approval, approved=button.approved)
        else:
            for task in self._tasks:
                if task.id == button.task and task.working:
                    self._reporter.drop(task)

    def _carry_out(self, plan: Plan, text: str) -> Sequence[Task]:
        match plan.route:
            case "chat" if self._call.settings.arrangement == "advise":
                self._unfollowed = text
            case "work":
                self._begun = self._start(text)
                return [self._begun]
            case "cancel":
                for task in plan.tasks:
                    self._reporter.drop(task)
            case "correct" | "add":
                return [
                    self._steer(plan.tasks[0], prompts.callers_words(text), interrupt=plan.route == "correct")
                ]
            case "status":
                for task in plan.tasks:
                    self._reporter.tell_again(task)
            case "answer":
                self._questions.answer(text)
            case "approve":
                self._questions.agree()
            case "decline":
                self._questions.decline()
            case "ask again":
                self._questions.ask_again()
        return plan.tasks

    def _steer(self, task: Task, text: str, *, interrupt: bool) -> Task:
        if task.working:
            # Consent for the old arguments must not outlive the words that change them.
            question = self._questions.open
            interrupt |= bool(question and question.task is task and question.for_consent)
            (task.interrupt if interrupt else task.queue)(text)
            return task
        self._reporter.drop(task)  # its result, still untold, answers what is no longer asked
        entries = [*task.record.entries[task.own_from :], event(text)]
        return self._start(f"{task.record.request} {text}", entries=entries)

    def _start(self, request: str, *, entries: Sequence[Entry] = (), quiet: bool = False) -> Task:
        before = self._briefing.before(prompts.callers_words(request), self._tasks)
        task = self._task_manager.start(request, self._reporter, before=before, entries=entries, quiet=quiet)
        task.asked_for = not quiet
        return task

    def _is_full(self) -> bool:
        return sum(task.working for task in self._tasks) >= self._call.settings.max_tasks

    async def _needs_tools(self, text: str) -> bool:
        if not (router := self._router) or not self._call.agent.tools:
            return False
        try:
            known, specs = self._call.agent.instructions, self._toolbox.specs
            if self._call.shelf and self._call.tongue.heard.cues.asks_for_facts(text):
                # One that the documents answer is talk.
                findings = await asyncio.shield(self._call.shelf.look_up(text))
                known = "\n".join(
                    [*(f"{each.heading}: {each.text}" for each in findings.passages[:1]), known]
                )
            return not specs or await router.needs_tools(text, known, specs)
        except Exception as error:  # the reasoner is slow to chat, but the fast model would make things up
            self._call.report("router", error)
            return True

    async def _follow_journal(self) -> None:
        async for _ in self._call.journal.follow():
            self._wake.set()

    def _catch_up(self) -> None:
        """Called before each decision too, which must not depend on who reads the journal first."""
        journal = self._call.journal
        while self._events_read < len(journal.events):
            happened = journal.events[self._events_read]
            self._events_read += 1
            self._announcer.read(happened)
            self._questions.read(happened)
            match happened:
                case events.OutsideEvent():
                    self._take_outside(happened)
                case events.TurnEnded():
                    self._begun, self._unfollowed = None, ""
                case events.TurnReopened() if self._begun and self._begun.record.delivery == "pending":
                    self._reporter.drop(self._begun)  # it was given half a sentence
                case events.ReplyEnded(cut=False, heard=heard) if self._unfollowed and not journal.ended:
                    text, self._unfollowed = self._unfollowed, ""
                    entries = self._briefing.to_follow(prompts.callers_words(text), heard)
                    self._start(text, entries=entries, quiet=True)

    def _take_outside(self, outside: events.OutsideEvent) -> None:
        text, mode = prompts.outside_event(outside.name, outside.data), outside.data.get("mode")
        working = [task for task in self._tasks if task.working]
        named = [task for task in working if task.id == outside.data.get("task")]
        if mode != "parallel" and (meant := named or working[-1:] * (mode in ("cancel", "queue"))):
            task = self._steer(meant[0], text, interrupt=mode == "cancel")
        elif self._is_full():
            self._call.report("outside event", Unavailable("The call has too many tasks (max_tasks)."))
            return
        else:
            task = self._start(f"Outside event: {outside.name[:100]}", entries=[event(text)])
            task.asked_for = False
        task.urgent |= outside.data.get("urgent") is True
        task.save()
