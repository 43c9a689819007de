"""Keeps the chosen requests that lack a value: asks for each, and plans the replies and the corrections."""

from collections.abc import Sequence
from dataclasses import replace

from voice_server.call.chooser import FOR_REASONER, Bearing, Chooser
from voice_server.call.plans import Plan, requests_in
from voice_server.choosing.request import Request
from voice_server.choosing.talk import COURTESIES
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.journal import events
from voice_server.tasks.task import Task
from voice_server.understanding.meanings import Reply

MISSED = "Sorry, I didn't get that."
CANNOT_WITHOUT = "I'm sorry, I can't do that without it."
MOST_MISSES = 3


class OpenRequests:
    """One call's open requests. The first is being asked about; if it is complete, it is to be changed."""

    def __init__(self, active: ActiveAgent, chooser: Chooser) -> None:
        self._active, self._chooser = active, chooser
        self._open: Sequence[Request] = ()
        self._before_turn: Sequence[Request] = ()

    @property
    def question(self) -> str:
        """What the caller is being asked, or nothing."""
        return self._open[0].question if self._open else ""

    def read(self, event: events.Event) -> None:
        match event:
            case events.TurnEnded():
                self._before_turn = self._open
            case events.TurnReopened():  # its whole text is about to be planned anew
                self._open = self._before_turn
            case events.HandedOver():
                self._open = self._before_turn = ()
                self._chooser.made.by_task.clear()

    def keep(self, plan: Plan, task: Task | None) -> None:
        """Remember what a plan that has been carried out leaves open, and the request that it made."""
        if plan.open_requests is not None:
            self._open = plan.open_requests
        if task and plan.request:
            self._chooser.made.by_task[task] = plan.request
        elif task and plan.route in ("correct", "add"):
            self._chooser.made.by_task.pop(task, None)  # the reasoner has it now

    def reopens(self, plan: Plan, task: Task) -> bool:
        """Return whether a plan would begin to ask for the values of the tool that a task is for."""
        made = self._chooser.made.by_task.get(task)
        return bool(
            made and any(each.tool == made.tool and not each.values for each in plan.open_requests or ())
        )

    async def plan_new(self, text: str, bearing: Bearing) -> list[Plan]:
        """Plan a turn that is no reply, and ask for the first value that it leaves out."""
        plans = await self._chooser.plan(text, bearing)
        return _asking(plans, []) if requests_in(plans) else plans

    async def plan_reply(self, text: str) -> list[Plan]:
        """Plan the reply to `question`. After a side question, that is asked again."""
        request, *others = self._open
        if request.second == "unconfirmed":
            return await self._plan_second(request, text)
        is_yes_or_no = request.missing and request.missing.parameter.kind == "bool"
        if is_yes_or_no and (stock := self._active.language.heard.cues.answer_in(text)):
            return self._going_on(request.with_answer(stock == "yes"), text)
        match reply := await self._active.meanings.of_reply(text, request.question):
            case "leave":
                return _asking([Plan("decline", self._active.phrase("declined"))], others)
            case "unable":
                return _asking([Plan("decline", CANNOT_WITHOUT)], others)
            case "wait" | "repeat":
                return [Plan("ask", COURTESIES["wait"] if reply == "wait" else request.question)]
            case "switch":
                return _asking(await self._chooser.plan(text, Bearing()), [])
        return await self._plan_answer_or_aside(request, text, reply)

    async def plan_change(self, text: str, task: Task, *, surely: bool) -> Plan | None:
        """Plan a correction of a chosen task. Return None if it is not one, or is for the reasoner.

        If it `surely` is one but gives no new value, ask for that.
        """
        made = self._chooser.made
        if not (request := made.by_task.get(task)) or made.has_changed_something(task):
            return None
        changed = replace(
            await self._chooser.filling.corrected(request, text), words=f"{request.words} {text}"
        )
        if not changed.missing and not changed.is_like(request):
            return Plan("correct", "", [task], changed)
        if changed.missing or (surely and request.fields):
            return Plan("cancel", changed.question, [task], open_requests=[changed, *self._open])
        return None

    async def _plan_second(self, request: Request, text: str) -> list[Plan]:
        """Plan the reply to whether a tool is to act once more. Only a yes makes it."""
        verdict = (await self._active.meanings.of_answer(text, request.question)).verdict
        if verdict == "yes":
            return self._going_on(replace(request, second="confirmed"), text)
        if verdict != "no" and not request.misses:
            plans = await self._chooser.plan(text, Bearing())
            if FOR_REASONER not in plans and request.tool not in {each.tool for each in requests_in(plans)}:
                return _asking(plans, self._open[1:])
            return _asking([Plan("ask", MISSED)], [replace(request, misses=1), *self._open[1:]])
        return _asking([Plan("decline", self._active.phrase("declined"))], self._open[1:])

    async def _plan_answer_or_aside(self, request: Request, text: str, reply: Reply) -> list[Plan]:
        filling, is_answer = self._chooser.filling, reply == "answer"
        filled = await (
            filling.answered(request, text, is_answer=is_answer)
            if request.missing
            else filling.corrected(request, text)
        )
        has_news = (filled.values, filled.either) != (request.values, request.either)
        if is_answer and (has_news or not request.missing):  # with nothing to change, it is read back again
            return self._going_on(filled, text)
        plans = await self._chooser.plan(text, Bearing())
        tools = {each.tool for each in requests_in(plans)}
        if tools and request.tool not in tools and not any(plan.open_requests for plan in plans):
            return _asking(plans, self._open)  # a look-up by the way
        if FOR_REASONER in plans or plans[0].words == COURTESIES["bye"] or tools - {request.tool}:
            return _asking(plans, [])
        if not is_answer and not tools:
            return _asking(plans, self._open)
        if has_news or not request.missing:
            return self._going_on(filled, text)
        if request.misses + 1 >= MOST_MISSES:
            return _asking([Plan("decline", CANNOT_WITHOUT)], self._open[1:])
        return _asking([Plan("ask", MISSED)], [replace(request, misses=request.misses + 1), *self._open[1:]])

    def _going_on(self, filled: Request, text: str) -> list[Plan]:
        filled = replace(filled, words=f"{filled.words} {text}", misses=0)
        others = [
            each if each.tool == filled.tool else each.with_values_of(filled) for each in self._open[1:]
        ]
        return _asking([self._chooser.made.plan(each, "add") for each in (filled, *others)], [])


def _asking(plans: list[Plan], still_open: Sequence[Request]) -> list[Plan]:
    """Gather the requests that lack a value, and ask about the first in place of any small talk."""
    lacking = [*(each for plan in plans for each in plan.open_requests or ()), *still_open]
    if not lacking:
        return [*plans, Plan("ask", "", open_requests=[])]
    return [
        *(plan for plan in plans if plan.words is not None),
        Plan("ask", lacking[0].question, open_requests=lacking),
    ]
