"""Lets a capable chat model run the conversation: it calls tools, reads their results, and goes on talking.

Each call becomes a task, so the runner's checks hold and a slow tool outlives the reply. The model words the
result, in the same reply if it comes quickly, and else in a reply of its own at a safe point.
"""

import asyncio
import json
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace

from voice_server.call.built_in_tools import BuiltInTools, Outcome
from voice_server.call.ending import Ending
from voice_server.call.steering import in_hand
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.conversation.history import History
from voice_server.engines.protocols import Piece, Thought, ToolCall, ToolSpec, calls_tools
from voice_server.errors import EngineError
from voice_server.journal import events
from voice_server.journal.sink import EventSink
from voice_server.speaking.audio_model import AudioModel
from voice_server.speaking.reply import Reply
from voice_server.tasks.call_tasks import QUICK_SECONDS, CallTasks
from voice_server.tasks.loop import MOST_CALLS
from voice_server.tasks.task import Task
from voice_server.tasks.trajectory import Trajectory, clipped

MOST_ROUNDS = 8  # of tool calls for one turn
SIGN_OF_LIFE_SECONDS = 0.5
RUNNING = "Started as task {number}. There is no result yet: you will get it when it comes."
LIVE_TASKS = "(Live tasks, as data: {tasks})"
AGREED = "The caller has just agreed. It runs after your reply, so do not call it again or say it is done."
TO_BE_ASKED = "After your reply the system asks the caller this, so do not ask it yourself: {question}"
LONGEST_STATE = 200  # characters of a task's request or progress
Ask = Callable[[], AsyncGenerator[Piece]]


@dataclass
class _Turn:
    """What the model has done since the caller last spoke."""

    text: str = ""
    rounds: int = 0
    acknowledged: bool = False
    changes: set[tuple[str, str]] = field(default_factory=set)  # calls that may have changed something


@dataclass
class _Telling:
    """What depends on how a reply ends."""

    tasks: list[Task] = field(default_factory=list)  # whose results the model has been given
    answered: bool = False  # and it has said something since
    hangs_up: bool = False


class Conductor:
    """Runs the tool calls of one call's chat model, and keeps them and their results in the history."""

    def __init__(
        self,
        events: EventSink,
        active: ActiveAgent,
        history: History,
        tasks: CallTasks,
        ending: Ending,
        audio_model: AudioModel | None,
    ) -> None:
        self._events, self._active, self._history, self._tasks = events, active, history, tasks
        self._ending, self._audio_model, self._built_in = ending, audio_model, BuiltInTools(active, tasks)
        self._turn = _Turn()
        self._calls: dict[Task, list[ToolCall]] = {}  # until their results are in the history for good
        self._tellings: dict[int, _Telling] = {}  # by reply

    @property
    def is_in_charge(self) -> bool:
        has_other_voice = self._audio_model and self._audio_model.answers()
        return self._tasks.enabled and not has_other_voice and calls_tools(self._active.engines.chat_model)

    @property
    def tools(self) -> Sequence[ToolSpec]:
        return [*self._built_in.agents_tools, *self._built_in.specs] if self.is_in_charge else ()

    @property
    def note(self) -> str:
        """What the model is told of the live tasks, or nothing if there are none."""
        live = [
            {
                "task": self._built_in.number_of(task),
                "request": clipped(task.record.request, LONGEST_STATE),
                "state": self._state_of(task),
            }
            for task in (in_hand(self._tasks.shown) if self.is_in_charge else ())
        ]
        return LIVE_TASKS.format(tasks=json.dumps(live, ensure_ascii=False)) if live else ""

    def tells(self, task: Task) -> bool:
        """Return whether the model is to put a task's result into words."""
        return self.is_in_charge and task.worded_by == "talker" and task in self._calls

    async def converse(self, reply: Reply, ask: Ask, results: Sequence[Task] = ()) -> AsyncGenerator[Piece]:
        """Yield the model's words, over as many requests as its tools need. It begins with any `results`."""
        number, clients = reply.utterance.reply, self._active.client.tools
        while True:
            if results:
                self._give_results(number, results)
            text, calls = "", list[ToolCall]()
            async with aclosing(ask()) as pieces:
                async for piece in pieces:
                    if not self.is_in_charge:
                        raise EngineError("Its fallback cannot call tools.")
                    if isinstance(piece, ToolCall) and piece not in clients:
                        calls.append(piece)
                        continue
                    if isinstance(piece, str):
                        text += piece
                        if number in self._tellings and any(map(str.isalnum, piece)):
                            self._tellings[number].answered = True
                    yield piece
            if not calls:
                if (
                    not reply.has_words
                    and not text.strip()
                    and self._turn.rounds
                    and not results
                    and reply.adopted.is_set()
                ):
                    yield self._active.phrase("failed")
                return
            telling = self._telling(number)
            # What it has only looked up is a step to these calls. A change must still be told.
            telling.answered |= not any(task.went_through for task in telling.tasks)
            yield " "
            while not await _within(SIGN_OF_LIFE_SECONDS, reply.adopted.wait()):  # no tool runs on a guess
                yield None
            yield None  # which has the lead-in voiced
            if (turn := self._turn).rounds >= MOST_ROUNDS:
                yield self._active.phrase("out_of_steps")
                return
            turn.rounds += 1
            started, outcomes = self._run(calls[:MOST_CALLS], reply, text)
            if started:
                patience = max(
                    QUICK_SECONDS, min(reply.utterance.seconds_ahead, self._active.settings.llm_timeout / 2)
                )
                await _within(patience, self._events.until(lambda tasks=started: self._have_ended(tasks)))  # type: ignore[misc]
            results = [
                task
                for task in started
                if task.ended.is_set() and task.record.delivery == "pending" and self.tells(task)
            ]
            if not results and all(outcome.words for outcome in outcomes):
                yield self._closing_words(reply, started, outcomes)
                return

    def read(self, event: events.Event) -> None:
        match event:
            case events.TurnEnded(text=text):
                self._turn = _Turn(text)
            case events.TaskChanged(status=status) if status != "working":
                self._settle()
            case events.Routed() | events.ApprovalClosed() | events.NoticeTaken():
                self._settle()
            case events.ReplyEnded() if telling := self._tellings.pop(event.reply, None):
                self._conclude(telling, event)

    def _telling(self, reply: int) -> _Telling:
        return self._tellings.setdefault(reply, _Telling())

    def _state_of(self, task: Task) -> str:
        question = self._tasks.audience.question
        if question and self._tasks.audience.asker is task:
            if question.agreed:
                return AGREED
            return TO_BE_ASKED.format(question=question.text)
        if not task.working:
            return "It has just ended. Its result is told after your reply."
        return f"Running. {clipped(task.progress, LONGEST_STATE)}".strip()

    def _run(self, calls: Sequence[ToolCall], reply: Reply, lead_in: str) -> tuple[list[Task], list[Outcome]]:
        """Start the calls, and add them to the history. Return the new tasks, and all other outcomes."""
        built_in = {spec.name for spec in self._built_in.specs}
        calls = [replace(call, id=secrets.token_hex(5)[:9]) for call in calls]  # Mistral takes no other form
        outcomes: dict[ToolCall, Outcome] = {}
        batches: dict[ToolCall | None, list[ToolCall]] = {}
        with self._events.deferred():
            for call in calls:
                tool = self._tasks.tool_named(call.name)
                if call.name in built_in:
                    outcomes[call] = self._built_in.run(call, self._turn.text)
                elif refusal := self._refusal(call):
                    outcomes[call] = Outcome(refusal)
                else:  # one that may wait for the caller holds no other's result back
                    batches.setdefault(call if tool and (tool.confirm or tool.final) else None, []).append(
                        call
                    )
            started, results = [], {call: outcome.result for call, outcome in outcomes.items()}
            for batch in batches.values():
                task = self._tasks.start(
                    self._turn.text or batch[0].name, Thought(calls=batch), worded_by="talker"
                )
                self._calls[task] = batch
                started.append(task)
                results |= dict.fromkeys(batch, RUNNING.format(number=self._built_in.number_of(task)))
            self._tasks.audience.in_focus = [
                *started,
                *(each.task for each in outcomes.values() if each.task),
            ]
            self._history.add_calls(
                reply.utterance.reply, reply.take_words(), [(call, results[call]) for call in calls]
            )
        self._settle()
        return started, list(outcomes.values())

    def _refusal(self, call: ToolCall) -> str:
        """Return why a call of one of the agent's tools is not to be made, or nothing."""
        if not self._built_in.agents_tools:
            return f"Error: there is no tool {call.name[:64]!r}."
        same = _canonical(call)
        for task in in_hand(self._tasks.shown):
            if task.working and any(_canonical(each) == same for each in self._calls.get(task, ())):
                return f"Not run again: this very call is task {self._built_in.number_of(task)}."
        if same in self._turn.changes:
            return "Not run again: you have just made this very call."
        if self._tasks.is_full:
            return "Error: too many tasks are running. Tell the caller."
        if (tool := self._tasks.tool_named(call.name)) and not tool.read_only:
            self._turn.changes.add(same)
        return ""

    def _have_ended(self, tasks: Sequence[Task]) -> bool:
        """Return whether there is no point in waiting, since each task has ended or has words of its own."""
        return all(task.ended.is_set() or self._tasks.audience.has_words_of([task]) for task in tasks)

    def _closing_words(self, reply: Reply, started: Sequence[Task], outcomes: Sequence[Outcome]) -> str:
        """Return what is still to be said, when the model is not asked again."""
        telling = self._telling(reply.utterance.reply)
        telling.hangs_up = any(outcome.hangs_up for outcome in outcomes)
        words = [outcome.words for outcome in outcomes if outcome.must_be_said or not reply.has_words]
        if not (
            words
            or reply.has_words
            or self._have_ended(started)
            or self._tasks.audience.has_words_of(started)
        ):
            words = [self._active.language.spoken.acknowledgements[0]] * (not self._turn.acknowledged)
            self._turn.acknowledged = True
        return " ".join(words[:1] if telling.hangs_up else dict.fromkeys(words))

    def _give_results(self, reply: int, tasks: Sequence[Task]) -> None:
        telling = self._telling(reply)
        telling.answered = False
        for task in tasks:
            telling.tasks += [task] * (task not in telling.tasks)
            for call, result in self._results_of(task):
                self._history.set_result(call.id, result, is_news=True)

    def _results_of(self, task: Task) -> list[tuple[ToolCall, str]]:
        given = Trajectory(task.record.entries[task.own_from :]).results
        return [(call, given.get(call.id, "Not run: the task was cancelled.")) for call in self._calls[task]]

    def _settle(self) -> None:
        """Put into the history the results that the model is not going to tell."""
        for task in [task for task in self._calls if not task.working]:
            if task.record.status == "cancelled" and not task.ended.is_set():
                late = (
                    "Cancelled, but it had begun and may still go through."
                    if task.unstoppable
                    else "Cancelled: not run."
                )
                for call in self._calls[task]:
                    self._history.set_result(call.id, late)
            elif task.ended.is_set() and not (
                task.worded_by == "talker" and task.record.delivery == "pending"
            ):
                for call, result in self._results_of(task):
                    self._history.set_result(call.id, result)
                del self._calls[task]

    def _conclude(self, telling: _Telling, ended: events.ReplyEnded) -> None:
        audience = self._tasks.audience
        for task in telling.tasks if ended.heard or not ended.cut else ():
            if telling.answered:
                audience.count_as_told(task)
            elif not ended.cut:  # the model failed or kept silent, so the result is said as it is
                task.worded_by = "tool"
                audience.tell_anew(task)
        self._settle()
        if telling.hangs_up and not ended.cut:
            self._ending.hang_up()


async def _within(seconds: float, waiting: Awaitable[object]) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await waiting
            return True
    return False


def _canonical(call: ToolCall) -> tuple[str, str]:
    with suppress(ValueError, RecursionError):
        return call.name, json.dumps(json.loads(call.arguments, parse_int=float), sort_keys=True)
    return call.name, call.arguments
