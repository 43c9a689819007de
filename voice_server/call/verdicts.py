"""Runs the author's hook and then routing, once for each finished turn, whatever becomes of its reply."""

import asyncio
from collections.abc import Callable
from functools import partial

from voice_server.call.changes import Changes
from voice_server.call.finished_turn import FinishedTurn, Words
from voice_server.call.hook_context import HookScope, OnTurnContext
from voice_server.call.opening import Opening
from voice_server.call.plans import words_of
from voice_server.call.routing import Routing
from voice_server.floor.actions import Phrase
from voice_server.floor.questions import Question
from voice_server.floor.state import Floor
from voice_server.jobs import Jobs
from voice_server.journal.events import Event, HandedOver, SayRequested, TurnEnded
from voice_server.languages.cues import has_question_mark

EARLIER_TURN_SECONDS = 5  # that "cancel that" waits for a slow hook to let the request through


class Verdicts:
    """Comes to a verdict on each finished turn.

    Hooks and routing act on the world, so they never see a guess, and no interruption stops them.
    """

    def __init__(
        self,
        scope: HookScope,
        jobs: Jobs,
        floor: Callable[[], Floor],
        routing: Routing,
        opening: Opening,
        changes: Changes,
    ) -> None:
        self._scope, self._jobs, self._floor = scope, jobs, floor
        self._events, self._active, self._history = (
            scope.parts.events,
            scope.parts.active,
            scope.parts.history,
        )
        self._routing, self._opening, self._changes = routing, opening, changes
        self._undecided = scope.undecided

    def take(self, ended: TurnEnded) -> FinishedTurn:
        """Begin on a turn's verdict, unless nothing but the model has a say in it."""
        turn, agent = FinishedTurn(ended), self._active.agent
        if agent.on_turn or self._routing.has_a_say or self._opening.is_starting:
            self._history.withhold(ended.turn, not agent.speculate)
            may_have_hook = agent.on_turn or self._opening.is_starting
            context = OnTurnContext(self._scope, turn) if may_have_hook else None  # it copies the history
            turn.verdict = self._jobs.start(self._judge(turn, context))
            self._undecided.append(turn)
            turn.verdict.add_done_callback(lambda _: self._undecided.remove(turn))
        return turn

    def read(self, event: Event) -> None:
        if isinstance(event, HandedOver) and not self._active.agent.speculate:
            for turn in [turn for turn in self._undecided if not (turn.reopened or turn.has_passed)]:
                self._history.withhold(turn.ended.turn, True)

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

    async def _judge(self, turn: FinishedTurn, context: OnTurnContext | None) -> Words:
        await self._opening.until_started()
        if self._events.ended:
            return None
        words = await self._ask_author(turn, context)
        await self._changes.until_made()
        turn.by_author = words is not None
        if turn.reopened:
            return words
        if words is not Phrase.APOLOGY:  # a hook that has failed has let nothing through
            turn.has_passed = True
            self._history.withhold(turn.ended.turn, False)
        if words is None and self._routing.has_a_say:
            words = await self._route(turn)
        if not turn.reopened:
            self._routing.pass_over(turn.ended)
        return words

    async def _ask_author(self, turn: FinishedTurn, context: OnTurnContext | None) -> Words:
        """Run `on_turn`. If that hands the call over and gives the caller no cue, the turn stays open.

        The new agent's hook sees it only if it guards its model. Stages would else all take the one answer.
        """
        asked = []
        while (hook := self._active.agent.on_turn) and hook not in asked:
            asked.append(hook)
            handovers, context = self._opening.handovers, context or OnTurnContext(self._scope, turn)
            with self._scope.parts.dictation.revealing(turn.ended.text) as text:
                words = await context.words_from("on_turn", partial(hook, text, context))
            if not turn.ended.text:  # it has been rewritten to nothing
                return words or ""
            is_settled = isinstance(words, Phrase) or (
                words is not None and (self._opening.has_spoken or has_question_mark(words))
            )
            if self._opening.handovers == handovers or is_settled or turn.reopened:
                return words
            if isinstance(words, str) and words:
                self._events.send(SayRequested(words))
            if self._active.agent.speculate:
                break
            context = None
        return None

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
