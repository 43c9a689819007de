"""Runs the author's hook and then routing, once for each finished turn, whatever becomes of its reply."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from voice_server.call.hooks import HookContext, Words
from voice_server.call.plans import words_of
from voice_server.call.routing import Routing
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.conversation.dictation import Dictation
from voice_server.floor.actions import Phrase
from voice_server.floor.questions import Question
from voice_server.floor.state import Floor
from voice_server.jobs import Jobs
from voice_server.journal.events import SayRequested, TurnEnded
from voice_server.journal.sink import EventSink

EARLIER_TURN_SECONDS = 5  # that "cancel that" waits for a slow hook to let the request through


@dataclass(eq=False)
class FinishedTurn:
    """A turn from its end until its answer begins."""

    ended: TurnEnded
    verdict: asyncio.Task[Words] | None = None  # what to say; without one, the model answers
    reopened: bool = False  # so a verdict that is still to come would be on half a sentence
    owed: bool = False  # it was routed without a word, so the next words are its answer


class Verdicts:
    """Greets the caller, and comes to a verdict on each finished turn.

    Hooks and routing act on the world, so they never see a guess, and no interruption stops them.
    """

    def __init__(
        self,
        events: EventSink,
        jobs: Jobs,
        active: ActiveAgent,
        dictation: Dictation,
        floor: Callable[[], Floor],
        routing: Routing,
        new_context: Callable[[], HookContext],
    ) -> None:
        self._events, self._jobs, self._active, self._dictation = events, jobs, active, dictation
        self._routing, self._new_context = routing, new_context
        self._floor = floor
        self._undecided: list[FinishedTurn] = []
        self._starting: asyncio.Task[None] | None = None

    def greet(self) -> None:
        if self._active.agent.on_start:
            self._starting = self._jobs.start(self._start())
        else:
            self._open_with(self._active.greeting)

    def take(self, ended: TurnEnded) -> FinishedTurn:
        """Begin on a turn's verdict, unless nothing but the model has a say in it."""
        turn = FinishedTurn(ended)
        if (
            self._active.agent.on_turn
            or self._routing.has_a_say
            or (self._starting and not self._starting.done())
        ):
            turn.verdict = self._jobs.start(self._judge(turn, self._new_context()))
            self._undecided.append(turn)
            turn.verdict.add_done_callback(lambda _: self._undecided.remove(turn))
        return turn

    async def guess(self, text: str, turn: FinishedTurn | None) -> tuple[Words, bool]:
        """Return the likely verdict on a turn, and whether its reply can be made now. This changes nothing.

        Without `turn`, it is the open one.
        """
        if not self._routing.has_a_say:
            return None, True

        def was_heard(question: Question) -> bool:
            if not turn and (open_turn := self._floor().turn):
                return question.was_heard_before(open_turn.began)
            return question.was_heard_before_turn(self._floor().turns)

        words = words_of(plans := await self._routing.plan(text, was_heard))
        # A model that answers after a task has been steered must first be told of that.
        return words, words is not None or not any(plan.tasks for plan in plans)

    async def _start(self) -> None:
        agent, greeting = self._active.agent, self._active.greeting
        words = await self._new_context().run("on_start", agent.on_start)
        if self._active.agent is agent or words:  # one that it has handed over to has said its own
            self._open_with(self._active.apology if isinstance(words, Phrase) else words or greeting)

    def _open_with(self, words: str | None) -> None:
        if words:
            self._events.send(SayRequested(words, self._active.agent.greeting_interruptible))

    async def _judge(self, turn: FinishedTurn, context: HookContext) -> Words:
        if self._starting:
            await asyncio.wait([self._starting])
        if self._events.ended:
            return None
        text = self._dictation.reveal(turn.ended.text)
        words = await context.run("on_turn", self._active.agent.on_turn, text)
        if words is None and self._routing.has_a_say and not turn.reopened:
            words = await self._route(turn)
        if not turn.reopened:
            self._routing.pass_over(turn.ended)
        return words

    async def _route(self, turn: FinishedTurn) -> Words:
        text, number = turn.ended.text, turn.ended.turn
        earlier = self._undecided[: self._undecided.index(turn)]
        pending = [each.verdict for each in earlier if each.verdict and not each.reopened]
        if pending and self._routing.needs_earlier_turns(text):
            await asyncio.wait(pending, timeout=EARLIER_TURN_SECONDS)
        plans = await self._routing.plan(text, lambda question: question.was_heard_before_turn(number))
        if turn.reopened or self._events.ended:
            return None
        words = await self._routing.carry_out(plans, turn.ended)
        turn.owed = words == ""
        return words
