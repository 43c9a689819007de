"""Plans turns by choosing among tools, the caller's own words and known facts, for models that are small."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from voice_server.agent import now_in
from voice_server.call.plans import Plan
from voice_server.call.steering import in_hand, status_of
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
TOOL, SURE_TOOL, HARMLESS_TOOL, FACT, STEPS, COURTESY, BUSINESS = 0.5, 0.9, 0.25, 0.5, 0.7, 0.8, 0.6
MOST_PARTS, MOST_TOOLS = 3, 30
COURTESIES = {
    "hello": "Hello. How can I help?",
    "thanks": "You're welcome.",
    "bye": "Thank you for calling. Goodbye.",
    "okay": "Is there anything else I can help with?",
    "wait": "Take your time.",
}
CANNOT = "I'm sorry, I can't do that from here."
MISSED, WHAT_TO_CHANGE = "Sorry, I didn't get that.", "What should I change?"
CANNOT_WITHOUT = "I'm sorry, I can't do that without it."
DONE_ALREADY = "That is done already. {result}"
ABILITIES = "I can help with these: {tools}."


class Chooser:
    """Keeps one call's requests, and plans each turn that neither answers a task nor steers one."""

    def __init__(self, active: ActiveAgent, history: History, tasks: CallTasks) -> None:
        self._active, self._history, self._tasks = active, history, tasks
        self._open: Sequence[Request] = ()  # the first is being asked about; if complete, it is to be changed
        self._made: dict[Task, Request] = {}

    @property
    def is_asking(self) -> bool:
        return bool(self._open)

    def keep(self, plan: Plan, task: Task | None) -> None:
        """Remember what a plan that has been carried out leaves open, and the request that it made."""
        if plan.open_requests is not None:
            self._open = plan.open_requests
        if task and plan.request:
            self._made[task] = plan.request
        elif task and plan.route in ("correct", "add"):
            self._made.pop(task, None)  # the reasoner has it now

    async def plan_reply(self, text: str, *, quotes: bool) -> list[Plan]:
        """Plan the reply to a question for a missing value. After a side question, that is asked again."""
        request, *others = self._open
        asked = request.question if request.missing else WHAT_TO_CHANGE
        reply = await self._active.meanings.of_reply(text, asked)
        if reply in ("leave", "unable") and not (
            request.missing and request.missing.parameter.kind == "bool"
        ):
            words = self._active.phrase("declined") if reply == "leave" else CANNOT_WITHOUT
            return self._asking([Plan("decline", words)], others)
        if reply in ("wait", "repeat"):
            return [Plan("ask", COURTESIES["wait"] if reply == "wait" else asked)]
        filled = request
        if reply != "switch":
            filling = self._filling
            filled = await (
                filling.answered(request, text, is_answer=reply == "answer")
                if request.missing
                else filling.corrected(request, text)
            )
        has_news = (filled.values, filled.half_known) != (request.values, request.half_known)
        if reply != "answer" or not has_news:
            plans = await self._plan_parts(text, "unrelated", None, quotes=quotes)
            requests = [
                each for plan in plans for each in (plan.request, *(plan.open_requests or ())) if each
            ]
            if (
                reply == "switch"
                or any(each.tool != request.tool for each in requests)
                or (plans[0].route == "work" and not requests)
            ):
                return self._asking(plans, [])
            if not has_news or (
                reply != "answer" and not requests and plans[0].route == "chat" and plans[0].words
            ):
                is_aside = reply != "answer" and not requests
                return self._asking(plans if is_aside else [Plan("ask", MISSED)], self._open)
        filled = replace(filled, words=f"{request.words} {text}")
        others = [each.with_values_of(filled) if each.tool != filled.tool else each for each in others]
        return self._asking([self._plan_request(each, "same") for each in (filled, *others)], [])

    async def plan_change(self, text: str, task: Task, *, surely: bool) -> Plan | None:
        """Plan a correction of a chosen request. Return None if it is not one, or is for the reasoner.

        If it `surely` is one but gives no new value, ask for that.
        """
        if not (request := self._made.get(task)):
            return None
        changed = replace(await self._filling.corrected(request, text), words=f"{request.words} {text}")
        if not changed.missing and not changed.is_like(request):
            return Plan("correct", "", [task], changed)
        if changed.missing or (surely and request.fields):
            return Plan(
                "cancel",
                changed.question if changed.missing else WHAT_TO_CHANGE,
                [task],
                open_requests=[changed],
            )
        return None

    async def plan(self, text: str, steering: Steering, meant: Task | None, *, quotes: bool) -> list[Plan]:
        """Plan a turn, which bears on the task that is `meant` as `steering` says.

        With `quotes`, questions are answered here. Without, they are left to the fast model.
        """
        return self._asking(await self._plan_parts(text, steering, meant, quotes=quotes), [])

    @property
    def _reader(self) -> Reader:
        assert self._active.reader
        return self._active.reader

    @property
    def _filling(self) -> Filling:
        return Filling(self._reader, now_in(self._active.agent.timezone).date())

    def _asking(self, plans: list[Plan], still_open: Sequence[Request]) -> list[Plan]:
        """Gather the requests that lack a value, and add the question for the first."""
        lacking = [*(each for plan in plans for each in plan.open_requests or ()), *still_open]
        if len(plans) > 1 or lacking:
            plans = [plan for plan in plans if plan.words is not None] or plans[: not lacking]
        question = (lacking[0].question if lacking[0].missing else WHAT_TO_CHANGE) if lacking else ""
        return [*plans, Plan("ask", question, open_requests=lacking)]

    async def _plan_parts(
        self, text: str, steering: Steering, meant: Task | None, *, quotes: bool
    ) -> list[Plan]:
        act = await self._reader.read(queries.act(text))
        starts = [0, *(span.start for span in act.spans if len(text[: span.start].split()) > 1)][:MOST_PARTS]
        if len(starts) == 1 or act.chance("steps") >= STEPS:
            return await self._plan_part(text, act, steering, meant, [], quotes=quotes)
        plans: list[Plan] = []
        for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
            part = text[start:end].strip()
            plans += await self._plan_part(
                part, await self._reader.read(queries.act(part)), steering, meant, plans, quotes=quotes
            )
        if any(
            plan.route == "work" and not plan.request for plan in plans
        ):  # the reasoner gets the whole turn
            return [Plan("work", "")]
        return [plan for plan in plans if plan.words not in COURTESIES.values()] or plans[:1]

    async def _plan_part(
        self,
        text: str,
        act: Reading,
        steering: Steering,
        meant: Task | None,
        before: Sequence[Plan],
        *,
        quotes: bool,
    ) -> list[Plan]:
        """Plan one request or question. `before` are the plans for the turn's earlier parts."""
        if steering == "unrelated" and act.chance(*COURTESIES, "repeat", "abilities") >= COURTESY:
            return [self._plan_talk(act) if quotes else Plan("chat")]
        fit = await best_tool(self._reader, text, self._tasks.tools)
        chance, earlier = fit.chance if fit else 0.0, self._made.get(meant) if meant else None
        if fit and act.chance("steps") >= STEPS and (chance >= HARMLESS_TOOL or await self._is_open_ended()):
            return [Plan("work", "")]
        if (
            earlier
            and meant
            and steering == "change"
            and self._can_be_redone(meant)
            and not (fit and chance >= SURE_TOOL and fit.tool.name != earlier.tool)
        ):
            changed = await self._filling.corrected(replace(earlier, words=text), text)
            if changed.missing or not changed.is_like(earlier):
                return [self._plan_request(changed, steering)]
        found = (
            None
            if chance >= SURE_TOOL
            else await self._look_up(text, act, meant if steering != "unrelated" else None)
        )
        if fit and self._is_asked_for(fit, act, found):
            return await self._plan_tool(fit.tool, text, steering, earlier, before)
        if found and found.chance >= FACT:
            return [Plan("chat", found.words if quotes else None)]
        follows_reasoner = meant and not earlier and steering != "unrelated"
        if follows_reasoner or (
            act.chance("request", "steps", "question", "general") >= BUSINESS and await self._is_open_ended()
        ):
            return [Plan("work", "")]
        return [self._plan_talk(act) if quotes else Plan("chat")]

    def _is_asked_for(self, fit: Fit, act: Reading, found: Found | None) -> bool:
        """Return whether to take a tool. A doubtful one is taken only if a mistake can change nothing."""
        tool = self._tasks.tool_named(fit.tool.name)
        is_harmless = bool(tool and (tool.read_only or tool.confirm)) and act.chance("request") >= BUSINESS
        return fit.chance >= max(HARMLESS_TOOL if is_harmless else TOOL, found.chance if found else 0)

    async def _plan_tool(
        self, spec: ToolSpec, text: str, steering: Steering, earlier: Request | None, before: Sequence[Plan]
    ) -> list[Plan]:
        if (fields := await self._fields(spec)) is None:
            return [Plan("work", "")]
        requests = await self._filling.new(Request(spec.name, text, fields), text)
        tool, plans = self._tasks.tool_named(spec.name), []
        sources = [
            each
            for plan in before
            for each in (plan.request, *(plan.open_requests or ()))
            if each and each.tool != spec.name
        ]
        # An earlier value is used if the turn refers to it, or if the caller will hear it before it counts.
        if earlier and (steering != "unrelated" or (tool and tool.confirm and earlier.tool != spec.name)):
            sources.append(earlier)
        for request in requests:
            for source in sources:
                request = request.with_values_of(source)
            if (
                earlier
                and earlier.tool == spec.name
                and steering == "change"
                and not self._is_free_to_repeat(request)
            ):
                return [Plan("refuse", CANNOT)]  # a second booking is no change to the first
            plans.append(self._plan_request(request, steering))
        return plans

    def _plan_request(self, request: Request, steering: Steering) -> Plan:
        if request.missing:
            return Plan("ask", "", open_requests=[request])
        for task in reversed([task for task, made in self._made.items() if made.is_like(request)]):
            if in_hand([task]):
                return Plan(
                    "status",
                    status_of([task], self._tasks.audience.asker, self._active.language.spoken),
                    [task],
                )
            is_last = task is self._tasks.shown[-1] and request.fields
            if (
                task.succeeded
                and not self._is_free_to_repeat(request)
                and (steering == "again" or (is_last and steering != "same"))
            ):
                return Plan("status", DONE_ALREADY.format(result=task.record.result))
        return Plan("work", "", request=request)

    def _is_free_to_repeat(self, request: Request) -> bool:
        """Return whether its tool changes nothing, or nothing came of its last use."""
        tool = self._tasks.tool_named(request.tool)
        last = next((task for task, made in reversed(self._made.items()) if made.tool == request.tool), None)
        return bool(tool and tool.read_only) or not (last and last.succeeded)

    def _can_be_redone(self, task: Task) -> bool:
        """Return whether a change to a finished request is to be made by calling its tool again."""
        return self._is_free_to_repeat(self._made[task])

    async def _fields(self, spec: ToolSpec) -> Sequence[Field] | None:
        """Return a tool's fields, or None if its arguments are for the reasoner to write."""
        reasoner = self._active.engines.reasoner
        if isinstance(self._tasks.tool_named(spec.name), Driver) or (reasoner and not reasoner.small):
            return None
        return await spoken_fields(self._reader, spec)

    async def _is_open_ended(self) -> bool:
        """Return whether some tool, such as a shell or a browser, can do what no description lists."""
        for spec in self._tasks.tools[:MOST_TOOLS]:
            if (
                isinstance(self._tasks.tool_named(spec.name), Driver)
                or await spoken_fields(self._reader, spec) is None
            ):
                return True
        return False

    async def _look_up(self, text: str, act: Reading, about: Task | None) -> Found | None:
        if act.chance("question", "request", "general", "chat") < 0.2 or (
            act.chance("chat") >= COURTESY and "?" not in text
        ):
            return None
        facts = (
            [Fact(each) for each in sentences_of(about.record.result)] if about and about.succeeded else []
        )
        if retriever := self._active.retriever:
            facts += from_passages((await asyncio.shield(retriever.look_up(text))).passages)
        return await best_fact(self._reader, text, [*facts, *from_instructions(self._history.instructions)])

    def _plan_talk(self, act: Reading) -> Plan:
        """Plan a turn that no tool and no fact serves. Only small talk is left to the fast model."""
        tools, said = (
            self._tasks.tools,
            [each["content"] for each in self._history.messages if each["role"] == "assistant"],
        )
        is_business = bool(tools or self._active.retriever)
        if act.chance("request", "steps", "person", "question", *["general"] * is_business) >= BUSINESS:
            is_question = act.chance("question", "general") > act.chance("request", "steps", "person")
            return Plan("chat", self._active.phrase("do_not_know") if is_question else CANNOT)
        match act.label:
            case "repeat" if said:
                return Plan("chat", " ".join(sentences_of(said[-1])[-3:]))
            case "abilities" if tools:
                return Plan(
                    "chat",
                    ABILITIES.format(tools=", ".join(queries.in_words(tool.name) for tool in tools[:8])),
                )
            case "okay" if in_hand(self._tasks.shown) or self._tasks.audience.question:
                return Plan("chat", self._active.phrase("approved"))
        return Plan("chat", COURTESIES.get(act.label) if is_business else None)
