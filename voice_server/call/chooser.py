"""Plans turns by choosing among tools, the caller's own words and known facts, for models that are small."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from voice_server.agent import now_in
from voice_server.call.made_requests import MadeRequests
from voice_server.call.plans import Plan, requests_in
from voice_server.call.steering import in_hand
from voice_server.choosing import talk
from voice_server.choosing.facts import Fact, Found, best_fact, from_instructions, from_passages
from voice_server.choosing.fields import Field
from voice_server.choosing.filling import Filling
from voice_server.choosing.request import Request
from voice_server.choosing.tools import Fit, best_tool, spoken_fields
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.conversation.history import History
from voice_server.documents.passages import sentences_of
from voice_server.engines.protocols import ToolSpec
from voice_server.tasks.call_tasks import CallTasks
from voice_server.tasks.task import Task
from voice_server.tools.tool import Driver
from voice_server.understanding import queries
from voice_server.understanding.meanings import Steering
from voice_server.understanding.queries import Reader, Reading

# The least chances on which to act.
TOOL, SURE_TOOL, HARMLESS_TOOL, FACT, SURE_FACT, STEPS = 0.5, 0.9, 0.3, 0.5, 0.8, 0.85
MOST_PARTS, MOST_TOOLS = 3, 30
FOR_REASONER = Plan("work", "")


@dataclass(frozen=True)
class Bearing:
    """What a turn means for the task that it is likeliest to be about, if the call has had one."""

    steering: Steering = "unrelated"
    task: Task | None = None

    @property
    def about(self) -> Task | None:
        return None if self.steering == "unrelated" else self.task


class Chooser:
    """Plans each turn that answers no question and steers no task.

    Args:
        quotes: Returns whether questions are to be answered here, and not by the fast model.
    """

    def __init__(
        self, active: ActiveAgent, history: History, tasks: CallTasks, quotes: Callable[[], bool]
    ) -> None:
        self._active, self._history, self._tasks, self._quotes = active, history, tasks, quotes
        self.made = MadeRequests(active, history, tasks)

    @property
    def filling(self) -> Filling:
        return Filling(self._reader, now_in(self._active.agent.timezone).date())

    async def plan(self, text: str, bearing: Bearing) -> list[Plan]:
        """Plan each request and question of a turn."""
        act = await self._reader.read(queries.act(text))
        starts = [0, *(span.start for span in act.spans if len(text[: span.start].split()) > 1)][:MOST_PARTS]
        if len(starts) == 1 or act.chance("steps") >= STEPS:
            return await self._plan_part(text, bearing, [])
        plans: list[Plan] = []
        for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
            own = await self._plan_part(part := text[start:end].strip(), bearing, plans)
            only_leads_up = end < len(text) and part.endswith(".") and own[0].route == "chat"
            plans += [] if only_leads_up or _only_elaborates(own, plans) else own
        if FOR_REASONER in plans:  # which gets the whole turn
            return [FOR_REASONER]
        return [plan for plan in plans if plan.words not in (None, *talk.COURTESIES.values())] or plans[:1]

    @property
    def _reader(self) -> Reader:
        assert self._active.reader
        return self._active.reader

    async def _plan_part(self, text: str, bearing: Bearing, before: Sequence[Plan]) -> list[Plan]:
        """Plan one request or question. `before` are the plans for the turn's earlier parts."""
        act = await self._reader.read(queries.act(text))
        if talk.is_courtesy(act) and not bearing.about:
            return [self._plan_talk(act)]
        fit = await best_tool(self._reader, text, self._tasks.tools)
        is_sure = bool(fit and fit.chance >= SURE_TOOL)
        if (
            fit
            and act.chance("steps") >= STEPS
            and (fit.chance >= HARMLESS_TOOL or await self._is_open_ended())
        ):
            return [FOR_REASONER]
        if again := await self._plan_again(text, bearing, fit.tool.name if fit and is_sure else None):
            return [again]
        is_remark = act.chance("chat") >= talk.COURTESY and "?" not in text
        found = None if is_sure or is_remark else await self._look_up(text, bearing.about)
        if fit and self._is_asked_for(fit, act, found):
            plans = await self._plan_tool(fit.tool, text, bearing, before)
            # A question that gives a tool nothing to go on may be one that a known fact answers.
            if "?" not in text or not any(each.missing and not each.values for each in requests_in(plans)):
                return plans
            found = found or await self._look_up(text, bearing.about)
            if not found or found.chance < SURE_FACT:
                return plans
        if found and found.chance >= FACT:
            return [Plan("chat", found.words if self._quotes() else None)]
        if bearing.about and bearing.about not in self.made.by_task:  # it follows up the reasoner's work
            return [FOR_REASONER]
        wants_something = act.chance("request", "steps", "question", "general") >= talk.BUSINESS
        return [FOR_REASONER if wants_something and await self._is_open_ended() else self._plan_talk(act)]

    async def _plan_again(self, text: str, bearing: Bearing, sure_tool: str | None) -> Plan | None:
        """Plan a finished look-up once more, if the turn changes one of its values: "And the blue one?"."""
        task = bearing.task
        if bearing.steering != "change" or not task or not (earlier := self.made.by_task.get(task)):
            return None
        if self.made.has_changed_something(task) or sure_tool not in (None, earlier.tool):
            return None
        changed = await self.filling.corrected(replace(earlier, words=text), text)
        return self.made.plan(changed, "change") if changed.missing or not changed.is_like(earlier) else None

    def _is_asked_for(self, fit: Fit, act: Reading, found: Found | None) -> bool:
        """Return whether to take a tool. A doubtful one is taken only if a mistake can change nothing."""
        tool = self._tasks.tool_named(fit.tool.name)
        is_harmless = tool and (tool.read_only or tool.always_asks)
        only_asks = (
            tool and not tool.read_only and act.chance("question") >= talk.BUSINESS
        )  # about the action
        least = SURE_TOOL if only_asks else HARMLESS_TOOL if is_harmless else TOOL
        return fit.chance >= max(least, found.chance if found else 0)

    async def _plan_tool(
        self, spec: ToolSpec, text: str, bearing: Bearing, before: Sequence[Plan]
    ) -> list[Plan]:
        if (fields := await self._fields(spec)) is None:
            return [FOR_REASONER]
        requests = await self.filling.new(Request(spec.name, text, fields), text)
        sources = [each for each in requests_in(before) if each.tool != spec.name]
        return [self._plan_request(each.with_values_of(*sources), bearing) for each in requests]

    def _plan_request(self, request: Request, bearing: Bearing) -> Plan:
        """Plan a new request in the light of the task that came before it."""
        task, steering = bearing.task, bearing.steering
        if not task or not (earlier := self.made.by_task.get(task)):
            return self.made.plan(request, steering)
        is_same_tool, tool = earlier.tool == request.tool, self._tasks.tool_named(request.tool)
        has_acted = is_same_tool and self.made.has_changed_something(task)
        if has_acted and steering in ("change", "add"):  # a second booking is no change to the first
            if task.working:
                return Plan("refuse", self._active.phrase("cannot_stop"))
            request = replace(request, second="unconfirmed")
        carried, is_read_back = request.with_values_of(earlier), tool and tool.always_asks
        # An earlier value is used if the turn refers to it, or if the caller will hear it first.
        # To act again on it takes both. A mere repeat gets it too, and so is known for one.
        if has_acted:
            is_repeat = steering == "again" and carried.is_like(earlier)
            carries = is_repeat or (bearing.about and is_read_back)
        else:
            carries = bearing.about or (is_read_back and not is_same_tool)
        return self.made.plan(carried if carries else request, steering)

    async def _fields(self, spec: ToolSpec) -> Sequence[Field] | None:
        """Return a tool's fields, or None if its arguments are for the reasoner to write."""
        reasoner = self._active.engines.reasoner
        return None if reasoner and not reasoner.small else await self._spoken_fields(spec)

    async def _spoken_fields(self, spec: ToolSpec) -> Sequence[Field] | None:
        is_driver = isinstance(self._tasks.tool_named(spec.name), Driver)
        return None if is_driver else await spoken_fields(self._reader, spec)

    async def _is_open_ended(self) -> bool:
        """Return whether some tool, such as a shell or a browser, can do what no description lists."""
        return any([await self._spoken_fields(spec) is None for spec in self._tasks.tools[:MOST_TOOLS]])

    async def _look_up(self, text: str, about: Task | None) -> Found | None:
        facts = (
            [Fact(each) for each in sentences_of(about.record.result)] if about and about.succeeded else []
        )
        if retriever := self._active.retriever:
            facts += from_passages((await asyncio.shield(retriever.look_up(text))).passages)
        return await best_fact(self._reader, text, [*facts, *from_instructions(self._active.instructions)])

    def _plan_talk(self, act: Reading) -> Plan:
        if not self._quotes():
            return Plan("chat")
        tools, last_words = self._tasks.tools, self._history.last_reply
        is_business, is_busy = bool(tools or self._active.retriever), bool(in_hand(self._tasks.shown))
        return Plan(
            "chat", talk.fixed_reply(act, tools, last_words, is_business=is_business, is_busy=is_busy)
        )


def _only_elaborates(later: Sequence[Plan], earlier: Sequence[Plan]) -> bool:
    """Return whether a part of a turn names an earlier part's tool again, with no value for it."""
    asked, requests = {each.tool for each in requests_in(earlier)}, requests_in(later)
    return bool(requests) and all(
        each.tool in asked and not (each.values or each.unread) for each in requests
    )
