"""The tools with which a capable model steers its own call: cancel, amend, hand over and hang up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from voice_server.call.steering import in_hand, plan_cancelling
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.engines.protocols import ToolCall, ToolSpec
from voice_server.errors import BadRequest
from voice_server.json_input import parse_object
from voice_server.languages.cues import plain
from voice_server.tasks.call_tasks import CallTasks
from voice_server.tasks.task import Task
from voice_server.tasks.trajectory import clipped

LONGEST_ARGUMENT = 2000
BEGUN = "It has begun and cannot be stopped. The caller is told so."
HAS_ACTED = "It has already acted, and that is not undone. The caller is told what it did."
TASK = {"type": "integer", "description": "The task's number."}


def _spec(name: str, description: str, **properties: Any) -> ToolSpec:
    return ToolSpec(
        name, description, {"type": "object", "properties": properties, "required": list(properties)}
    )


CANCEL = _spec(
    "cancel_task", "Stop a task that is still running, because the caller no longer wants it.", task=TASK
)
AMEND = _spec(
    "amend_task",
    "Correct or add to a task that is still running.",
    task=TASK,
    change={"type": "string", "description": "What is to be different."},
)
END_CALL = _spec(
    "end_call",
    "Hang up, once the caller has said that they need nothing more.",
    goodbye={"type": "string", "description": "Said first, unless you have just said goodbye yourself."},
)
REQUEST = {"type": "string", "description": "All that is to be done, with every detail that the caller gave."}
LONG_JOB = "Give a long job of many steps to a colleague, who has the same tools and reports to the caller."
ANY_JOB = "Have a colleague look something up or act, and report to the caller. They can: {tools}"


@dataclass(frozen=True)
class Outcome:
    """What came of a built-in tool."""

    result: str  # for the model
    words: str = ""  # for the caller, if the model has said nothing
    must_be_said: bool = False  # even if it has
    task: Task | None = None
    hangs_up: bool = False

    @property
    def failed(self) -> bool:
        return self.result.startswith("Error:")


class BuiltInTools:
    """One call's built-in tools. An author's tool of the same name takes the place of one."""

    def __init__(self, active: ActiveAgent, tasks: CallTasks) -> None:
        self._active, self._tasks = active, tasks
        self._handed_over: dict[str, Task] = {}  # by the request's words

    @property
    def specs(self) -> list[ToolSpec]:
        own, arrangement = self._tasks.tools, self._active.settings.arrangement
        described = " ".join(f"{tool.name}: {tool.description}" for tool in own)
        job = LONG_JOB if arrangement == "auto" else ANY_JOB.format(tools=described)
        specs = [
            CANCEL,
            AMEND,
            *[_spec("hand_over", job, request=REQUEST)] * (arrangement != "single"),
            END_CALL,
        ]
        taken = {tool.name for tool in (*self.agents_tools, *self._active.client.tools.specs)}
        return [spec for spec in specs if spec.name not in taken]

    @property
    def agents_tools(self) -> Sequence[ToolSpec]:
        """Those of the agent's tools that the model calls itself."""
        return self._tasks.tools if self._active.settings.arrangement in ("auto", "single") else ()

    def number_of(self, task: Task) -> int:
        return self._tasks.audience.numbers[task]

    def run(self, call: ToolCall, turn: str) -> Outcome:
        """Run a call of one of `specs`, made in answer to the words of `turn`."""
        run: Callable[[dict[str, Any], str], Outcome] = getattr(self, f"_{call.name}")
        try:
            return run(parse_object(call.arguments.strip() or "{}", "text of the arguments"), turn)
        except BadRequest as error:
            return Outcome(f"Error: {error}")

    def _cancel_task(self, given: dict[str, Any], turn: str) -> Outcome:
        task = self._task_in(given)
        plan, is_too_late = plan_cancelling([task], self._active.language.spoken), task.unstoppable
        self._tasks.audience.drop(task)
        result = BEGUN if is_too_late else HAS_ACTED if task.went_through else "Cancelled."
        return Outcome(result, plan.words or "", must_be_said=is_too_late)

    def _amend_task(self, given: dict[str, Any], turn: str) -> Outcome:
        task = self._task_in(given)
        if task.worded_by == "talker":  # one of the model's own calls, which an amendment would make anew
            if any(action.changes for action in task.running):
                return Outcome(BEGUN, self._active.phrase("cannot_stop"), must_be_said=True)
            if task.went_through:
                return Outcome(f"Error: {HAS_ACTED}")
        task = self._tasks.steer(task, _text_in(given, "change") or turn, interrupt=True)
        return Outcome(
            f"Task {self.number_of(task)} has the change.", self._active.phrase("noted"), task=task
        )

    def _hand_over(self, given: dict[str, Any], turn: str) -> Outcome:
        request = _text_in(given, "request")
        words = plain(request or turn)
        if (task := self._handed_over.get(words)) and in_hand([task]):
            result = f"Not handed over again: this very job is task {self.number_of(task)}."
            return Outcome(result, self._active.phrase("still_working"), task=task)
        if self._tasks.is_full:
            return Outcome(
                "Error: too many tasks are running.", self._active.phrase("too_many"), must_be_said=True
            )
        task = self._handed_over[words] = self._tasks.start(turn or request, brief=request)
        result = f"Started as task {self.number_of(task)}. The caller will be told its result."
        return Outcome(result, self._active.language.spoken.acknowledgements[0], task=task)

    def _end_call(self, given: dict[str, Any], turn: str) -> Outcome:
        goodbye = _text_in(given, "goodbye") or self._active.phrase("goodbye")
        return Outcome("The call ends after the goodbye, unless the caller speaks.", goodbye, hangs_up=True)

    def _task_in(self, given: dict[str, Any]) -> Task:
        live = {str(self.number_of(task)): task for task in in_hand(self._tasks.shown)}
        if not (task := live.get(str(given.get("task")))):
            raise BadRequest(
                f"no such task is running. Those that are: {', '.join(live) or 'none'}. Tell the caller."
            )
        return task


def _text_in(given: dict[str, Any], name: str) -> str:
    return clipped(text.strip(), LONGEST_ARGUMENT) if isinstance(text := given.get(name), str) else ""
