"""Decides whether a turn is talk, new work, or a word about a task or its question, and acts on that."""

import asyncio
from collections.abc import Callable, Sequence

from voice_server.call.plans import Plan, plan_answer, plan_steering
from voice_server.call.small import fast_model_for
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.conversation.dictation import Dictation
from voice_server.conversation.history import callers_words
from voice_server.engines.protocols import Router, ToolSpec
from voice_server.errors import StoreError
from voice_server.floor.questions import Question
from voice_server.journal.asking import AnswerJudged, Verdict
from voice_server.journal.events import Routed, TurnEnded
from voice_server.journal.sink import EventSink
from voice_server.speaking.audio_model import AudioModel
from voice_server.tasks.call_tasks import CallTasks
from voice_server.tasks.task import Task

STORE_SECONDS = 2.0  # that an acknowledgement waits for its task to be on disk
VERDICTS: dict[str, Verdict] = {"approve": "yes", "decline": "no", "ask again": "unclear"}


class Routing:
    """Routes the turns of a call that has tools."""

    def __init__(
        self,
        events: EventSink,
        active: ActiveAgent,
        dictation: Dictation,
        tasks: CallTasks,
        model: AudioModel | None,
    ) -> None:
        self._events, self._active, self._dictation = events, active, dictation
        self._tasks, self._audio_model = tasks, model

    @property
    def talkers_tools(self) -> Sequence[ToolSpec]:
        """The tools that the talking model calls itself: all of them, if there is no router."""
        return () if self._router else self._tasks.tools

    @property
    def _router(self) -> Router | None:
        model = self._audio_model
        return None if model and model.can_call_tools and model.answers() else self._active.engines.router

    async def plan(self, text: str, was_heard: Callable[[Question], bool]) -> Plan:
        """Return what a turn means. This changes nothing, so it may be done on a guess.

        `was_heard` tells whether a question was heard to its end before the turn began.
        """
        text = self._dictation.reveal(text)
        needs_tools = await self._needs_tools(text)
        tasks, audience, language = self._tasks, self._tasks.audience, self._active.language
        question, asker, cues = audience.question, audience.asker, language.heard.cues
        if (
            question
            and asker
            and (plan := plan_answer(text, question, asker, language, heard_out=was_heard(question)))
        ):
            return plan
        if plan := plan_steering(text, tasks.shown, asker, language):
            return plan
        # If that task has done something, "cancel that" asks for it to be undone.
        if (
            (asked_back := audience.asked_back)
            and not asked_back.went_through
            and cues.steering_in(text) == "cancel"
        ):
            return Plan("cancel", language.spoken.phrase("cancelled"))
        continues = asked_back or (tasks.shown and cues.follows_up(text))
        if needs_tools or (continues and self._router and not cues.is_courtesy(text)):
            return self._plan_work()
        return Plan("chat")

    async def carry_out(self, plan: Plan, turn: TurnEnded) -> None:
        """Act on a finished turn, and return when the tasks that it bears on are stored."""
        self._tasks.begin_turn()
        tasks = self._apply(plan, turn)
        self._tasks.audience.in_focus = next(iter(tasks), None)
        self._events.send(Routed(plan.route, tasks[0].id if tasks else None))
        try:
            async with asyncio.timeout(STORE_SECONDS):
                await asyncio.gather(*(task.save() for task in tasks))
        except (StoreError, TimeoutError) as error:
            self._events.report("store", error)

    def needs_earlier_turns(self, text: str) -> bool:
        """Return whether a turn steers a task, which an earlier turn may be about to start."""
        return not self._tasks.audience.question and bool(self._active.language.heard.cues.steering_in(text))

    def pass_over(self, turn: TurnEnded) -> None:
        """Tell the open question that a turn was no answer to it, unless the turn has had a verdict."""
        if (question := self._tasks.audience.question) and turn.turn in question.unjudged:
            self._events.send(AnswerJudged(question.id, turn.turn, "other"))

    def _plan_work(self) -> Plan:
        active = self._active
        if self._tasks.is_full:
            return Plan("refuse", active.phrase("too_many"))
        if active.settings.arrangement == "advise" and fast_model_for(active.engines.chat_model).can_reword:
            return Plan("work")
        ways = active.language.spoken.acknowledgements
        return Plan("work", ways[len(self._tasks.shown) % len(ways)])

    def _apply(self, plan: Plan, turn: TurnEnded) -> Sequence[Task]:
        tasks, audience = self._tasks, self._tasks.audience
        match plan.route:
            case "chat" if self._active.settings.arrangement == "advise":
                tasks.follow(turn.text)
            case "work":
                return [tasks.start(turn.text)]
            case "cancel":
                for task in plan.tasks:
                    audience.drop(task)
            case "correct" | "add":
                return [
                    tasks.steer(plan.tasks[0], callers_words(turn.text), interrupt=plan.route == "correct")
                ]
            case "status":
                for task in plan.tasks:
                    audience.tell_again(task)
            case "answer":
                audience.answer(turn.turn, self._dictation.reveal(turn.text), typed=turn.source == "text")
            case "approve" | "decline" | "ask again" if question := audience.question:
                self._events.send(AnswerJudged(question.id, turn.turn, VERDICTS[plan.route]))
        return plan.tasks

    async def _needs_tools(self, text: str) -> bool:
        active = self._active
        if not (router := self._router) or not active.agent.tools:
            return False
        try:
            known, specs = active.agent.instructions, self._tasks.tools
            if active.retriever and active.language.heard.cues.asks_for_facts(text):
                # A question that the documents answer is talk.
                findings = await asyncio.shield(active.retriever.look_up(text))
                known = "\n".join(
                    [*(f"{each.heading}: {each.text}" for each in findings.passages[:1]), known]
                )
            return not specs or await router.needs_tools(text, known, specs)
        except Exception as error:  # the reasoner is slow to chat, but the fast model would make things up
            self._events.report("router", error)
            return True
