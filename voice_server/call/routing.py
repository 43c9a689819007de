"""Decides whether a turn is talk, new work, or a word about a task or its question, and acts on that."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from weakref import proxy

from voice_server.call.answers import plan_consent, plan_reply
from voice_server.call.chooser import Bearing, Chooser
from voice_server.call.conductor import Conductor
from voice_server.call.consent_judge import ConsentJudge
from voice_server.call.open_requests import OpenRequests
from voice_server.call.plans import Plan, words_of
from voice_server.call.small import fast_model_for
from voice_server.call.steering import bearing_of, in_hand, plan_steering
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.conversation.dictation import Dictation
from voice_server.conversation.history import History
from voice_server.conversation.lines import callers_words
from voice_server.engines.protocols import Thought, ToolSpec
from voice_server.engines.quick import in_time
from voice_server.errors import StoreError
from voice_server.floor.questions import Question
from voice_server.jobs import within
from voice_server.journal.asking import AnswerJudged, Verdict
from voice_server.journal.events import Event, Routed, TurnEnded
from voice_server.journal.sink import EventSink
from voice_server.languages.cues import has_question_mark
from voice_server.speaking.audio_model import AudioModel
from voice_server.tasks.call_tasks import QUICK_SECONDS, CallTasks
from voice_server.tasks.task import Task
from voice_server.tools.context import Answer

VERDICTS: dict[str, Verdict] = {"approve": "yes", "decline": "no", "ask again": "unclear"}


class Routing:
    """Routes a call's turns.

    A capable model decides for itself, and only answers to a task's question are judged before it is asked.
    For any other, the chooser decides or, in a language that it cannot read, the router.
    """

    def __init__(
        self,
        events: EventSink,
        active: ActiveAgent,
        dictation: Dictation,
        history: History,
        tasks: CallTasks,
        conductor: Conductor,
        model: AudioModel | None,
    ) -> None:
        self._events, self._active, self._dictation = events, active, dictation
        self._tasks, self._conductor, self._audio_model = tasks, conductor, model
        self._history, self._judge = history, ConsentJudge(events, active)
        own: Routing = proxy(self)  # a cycle would keep the call until it is collected
        self._open = OpenRequests(active, Chooser(active, history, tasks, lambda: own._quotes))

    @property
    def has_a_say(self) -> bool:
        return self._tasks.enabled or self.quotes_facts

    @property
    def quotes_facts(self) -> bool:
        return self._chooses and self._quotes

    @property
    def audio_models_tools(self) -> Sequence[ToolSpec]:
        """The tools that an audio model calls itself, while it is the one that talks."""
        model = self._audio_model
        return self._tasks.tools if model and model.can_call_tools and model.answers() else ()

    @property
    def _chooses(self) -> bool:
        return bool(self._active.reader) and not (
            self._active.engines.router or self.audio_models_tools or self._conductor.is_in_charge
        )

    @property
    def _quotes(self) -> bool:
        """Whether questions are answered by quoting, since the model would make things up."""
        has_other_voice = self._audio_model and self._audio_model.answers()
        is_small = not fast_model_for(self._active.engines.chat_model).can_reword
        return is_small and not (has_other_voice or self._active.client.tools.specs)

    async def plan(self, text: str, was_heard: Callable[[Question], bool]) -> list[Plan]:
        """Return what a turn means. This changes nothing, so it may be done on a guess.

        `was_heard` tells whether a question was heard to its end before the turn began.
        """
        try:
            plans = await self._plan(text, was_heard)
        except Exception as error:  # a model's failure must be neither consent nor a made-up answer
            self._events.report("understanding", error)
            return [Plan("refuse", self._active.apology)]
        if any(plan.route == "work" for plan in plans) and self._tasks.is_full:
            return [Plan("refuse", self._active.phrase("too_many"))]
        return [
            self._acknowledged(plan) if plan.route == "work" and not plan.request else plan for plan in plans
        ]

    async def carry_out(self, plans: Sequence[Plan], turn: TurnEnded) -> str | None:
        """Act on a finished turn, and return what to say once the tasks that it bears on are stored."""
        self._tasks.begin_turn()
        if (prompt := self._tasks.audience.prompt) and prompt.secret and words_of(plans) is None:
            # It was hidden in case it was the answer. It is none, and the model must know what it replies to.
            self._history.note(callers_words(self._dictation.scrub(self._dictation.reveal(turn.text))))
        tasks: list[Task] = []
        for plan in plans:
            tasks += (own := self._apply(plan, turn))
            self._open.keep(plan, next(iter(own), None))
        self._tasks.audience.in_focus = tasks
        self._events.send(Routed(plans[0].route, tasks[0].id if tasks else None))
        if not all(await asyncio.gather(*map(self._store, tasks))):
            return ""  # the task's result says that it was refused
        return await self._words_after(plans, tasks)

    def read(self, event: Event) -> None:
        self._open.read(event)

    def needs_earlier_turns(self, text: str) -> bool:
        """Return whether a turn cancels or asks after a task, which an earlier turn may be about to start."""
        return not self._tasks.audience.question and bool(self._active.language.heard.cues.steering_in(text))

    def pass_over(self, turn: TurnEnded) -> None:
        """Tell the open question that a turn was no answer to it, unless the turn has had a verdict."""
        if (question := self._tasks.audience.question) and turn.turn in question.unjudged:
            self._events.send(AnswerJudged(question.id, turn.turn, "other"))

    def close(self) -> None:
        self._judge.close()

    async def _plan(self, recorded: str, was_heard: Callable[[Question], bool]) -> list[Plan]:
        """Plan a turn as it was `recorded`. Only a question that a tool has asked is shown its secrets."""
        audience, text = self._tasks.audience, self._dictation.without_secrets(recorded)
        question, asker, prompt = audience.question, audience.asker, audience.prompt
        if not (question and asker):
            return await self._plan_unprompted(text)
        if question.for_consent:
            plan = await self._plan_consent(text, question, asker, heard_out=was_heard(question))
        else:
            revealed = self._dictation.reveal(recorded)
            text = self._dictation.scrub(revealed) if prompt and prompt.secret else text
            plan = await plan_reply(revealed, question, prompt, asker, self._active)
        if not plan:
            return await self._plan_unprompted(text, beside=asker)
        if plan.route == "decline" and self._open.question:
            return [plan, Plan("ask", self._open.question)]
        if not plan.rest:
            return [plan]
        more = await self._plan_afresh(plan.rest if question.for_consent else text, Bearing())
        if question.for_consent:  # "Yes, and does the refund go to my card?" begins no second refund
            more = [each for each in more if not self._open.reopens(each, asker)]
        is_small_talk = words_of(more) is None and self._quotes
        return [plan] if is_small_talk and plan.words else [plan, *more]

    async def _plan_consent(
        self, text: str, question: Question, asker: Task, *, heard_out: bool
    ) -> Plan | None:
        active = self._active
        # What follows a yes is part of it.
        said = f"{active.phrase('approved')} {text}" if question.agreed else text
        if self._conductor.is_in_charge and not active.language.heard.cues.answer_in(text, bare=True):
            plan = plan_consent(
                await self._judge.judge(said, question.text), question, asker, active, heard_out=heard_out
            )
            if plan and plan.route == "correct" and asker.worded_by == "talker":
                return Plan("cancel", None, [asker])  # the model will call the tool again
            return plan and replace(plan, words=None, rest="")
        answer = await active.meanings.of_answer(text, question.text)
        if question.agreed and answer.verdict not in ("no", "change"):
            answer = await active.meanings.of_answer(said, question.text)
        plan = plan_consent(answer, question, asker, active, heard_out=heard_out)
        if plan and answer.verdict in ("change", "unclear") and self._chooses:  # a new value makes it clear
            return await self._open.plan_change(text, asker, surely=answer.verdict == "change") or plan
        return plan

    async def _plan_unprompted(self, text: str, beside: Task | None = None) -> list[Plan]:
        """Plan a turn that is no answer to a task. One that is `beside` a task's question is an aside."""
        if self._conductor.is_in_charge:
            return [Plan("chat")]
        if self._chooses and self._open.question and not beside:
            return await self._open.plan_reply(text)
        tasks, audience, spoken = self._tasks.shown, self._tasks.audience, self._active.language.spoken
        if not tasks:
            return await self._plan_afresh(text, Bearing())
        steering, meant = await bearing_of(text, tasks, self._active.meanings)
        plan = plan_steering(steering, meant, tasks, audience.asker, spoken)
        if plan and plan.route in ("correct", "add") and meant.worded_by == "tool" and self._chooses:
            if steering == "change" and (changed := await self._open.plan_change(text, meant, surely=False)):
                return [changed]
        elif plan:
            return [plan]
        if asked_back := audience.asked_back:
            # If that task has done something, "cancel that" asks for it to be undone.
            if steering == "cancel" and not asked_back.went_through:
                return [Plan("cancel", spoken.phrase("cancelled"))]
            if await self._answers(text, asked_back):
                return [Plan("work", "")]
        return await self._plan_afresh(text, Bearing(steering, meant))

    async def _answers(self, text: str, task: Task) -> bool:
        """Return whether a turn replies to the question that the reasoner ended a task with."""
        if (
            task.worded_by != "reasoner"
            or self.audio_models_tools
            or self._active.language.heard.cues.is_courtesy(text)
        ):
            return False
        return await self._active.meanings.of_reply(text, task.record.result) in ("answer", "leave")

    async def _plan_afresh(self, text: str, bearing: Bearing) -> list[Plan]:
        if self._chooses:
            return await self._open.plan_new(text, bearing)
        if self._conductor.is_in_charge or self.audio_models_tools or not self._active.agent.tools:
            return [Plan("chat")]
        follows_up = bearing.steering in ("change", "add", "same") and not in_hand(self._tasks.shown)
        return [Plan("work", "") if follows_up or await self._needs_tools(text) else Plan("chat")]

    async def _store(self, task: Task) -> bool:
        """Write a task that a turn has started or changed, and return False if it is refused."""
        if task.record.stored or not task.asked_for:
            with suppress(StoreError):  # the write is tried until it lands
                await task.save()
            return True
        return await task.accepted()

    def _acknowledged(self, plan: Plan) -> Plan:
        """Give work for the reasoner its words."""
        active = self._active
        if active.settings.arrangement == "advise" and fast_model_for(active.engines.chat_model).can_reword:
            return replace(plan, words=None)
        ways = active.language.spoken.acknowledgements
        return replace(plan, words=ways[len(self._tasks.shown) % len(ways)])

    async def _words_after(self, plans: Sequence[Plan], tasks: Sequence[Task]) -> str | None:
        """Return what to say for plans that have been carried out. A quick tool needs no acknowledgement."""
        if words_of(plans) is None and plans[0].route == "decline":  # the model must see that it has not run
            await within(QUICK_SECONDS, tasks[0].ended.wait())
        if not any(plan.request for plan in plans):
            return words_of(plans)
        *earlier, last = plans
        if last.route == "ask" and last.words:  # one thing at a time, so this is asked after the result
            tasks[-1].add_to_result(last.words)
            plans = earlier
        if words := words_of(plans):
            return words
        is_quick = await within(
            QUICK_SECONDS, self._events.until(lambda: self._tasks.audience.has_words_of(tasks))
        )
        return "" if is_quick else self._acknowledged(Plan("work")).words

    def _apply(self, plan: Plan, turn: TurnEnded) -> Sequence[Task]:
        tasks, audience, request = self._tasks, self._tasks.audience, plan.request
        match plan.route:
            case "chat" if self._active.settings.arrangement == "advise" and tasks.enabled:
                tasks.follow(turn.text)
            case "work" if request:
                words = self._dictation.scrub(request.words)
                return [tasks.start(words, Thought(calls=[request.call]), worded_by="tool")]
            case "work":
                return [tasks.start(turn.text)]
            case "cancel":
                for task in plan.tasks:
                    audience.drop(task)
            case "correct" | "add":
                thought = Thought(calls=[request.call]) if request else None
                return [
                    tasks.steer(
                        plan.tasks[0],
                        callers_words(turn.text),
                        interrupt=plan.route == "correct",
                        thought=thought,
                    )
                ]
            case "status":
                for task in plan.tasks:
                    audience.tell_again(task)
            case "answer" if question := audience.question:
                text = self._dictation.reveal(turn.text) if plan.answer is None else plan.answer
                audience.answer(
                    turn.turn,
                    Answer(
                        text, question.was_heard_before_turn(turn.turn), turn.source == "text", plan.verdict
                    ),
                )
            case "approve" | "decline" | "ask again" if question := audience.question:
                if audience.asker in plan.tasks or plan.route == "ask again":
                    self._events.send(AnswerJudged(question.id, turn.turn, VERDICTS[plan.route]))
        return plan.tasks

    async def _needs_tools(self, text: str) -> bool:
        active = self._active
        try:
            router, known = await active.engines.late_router(active.settings), active.agent.instructions
            if active.retriever and has_question_mark(text):
                # A question that the documents answer is talk.
                findings = await asyncio.shield(active.retriever.look_up(text))
                known = "\n".join(
                    [*(f"{each.heading}: {each.text}" for each in findings.passages[:1]), known]
                )
            return not self._tasks.tools or await in_time(router.needs_tools(text, known, self._tasks.tools))
        except Exception as error:  # the reasoner is slow to chat, but the fast model would make things up
            self._events.report("router", error)
            return True
