"""Lets a capable chat model run the conversation: it calls tools, reads their results, and goes on talking.

Each call becomes a task, so the runner's checks hold and a slow tool outlives the reply. The model words the
result, in the same reply if it comes quickly, and else in a reply of its own at a safe point.
"""

import json
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from voice_server.call.built_in_tools import BuiltInTools
from voice_server.call.changes import Changes
from voice_server.call.ending import Ending
from voice_server.call.model_calls import ModelCalls, Round
from voice_server.call.steering import in_hand
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.conversation.history import History
from voice_server.engines.protocols import Piece, ToolCall, ToolSpec, calls_tools
from voice_server.engines.thinking import closing_tag, has_answer
from voice_server.jobs import within
from voice_server.journal import events
from voice_server.journal.authoring import RequestPassedOn
from voice_server.journal.sink import EventSink
from voice_server.speaking.audio_model import AudioModel
from voice_server.speaking.reply import SIGN_OF_LIFE_SECONDS, Reply
from voice_server.tasks.call_tasks import QUICK_SECONDS, CallTasks
from voice_server.tasks.task import Task
from voice_server.tasks.trajectory import clipped

MOST_ROUNDS = 8  # of tool calls for one turn
LIVE_TASKS = "(Live tasks, as data: {tasks})"
AGREED = "The caller has just agreed. It runs after your reply, so do not call it again or say it is done."
TO_BE_ASKED = "After your reply the system asks the caller this, so do not ask it yourself: {question}"
LONGEST_STATE = 200  # characters of a task's request or progress
Ask = Callable[[], AsyncGenerator[Piece]]


@dataclass
class _Turn:
    """The caller's newest turn, and what the model has done since."""

    number: int = 0
    rounds: int = 0
    acknowledged: bool = False
    reopened: bool = False  # so the next turn is the same one, made longer
    is_left: bool = False  # to an agent that has taken the call since its tools began


@dataclass
class _Telling:
    """What depends on how a reply ends."""

    tasks: list[Task] = field(default_factory=list)  # whose results the model has been given
    answered: bool = False  # and it has written something since
    failed: bool = False  # one of its last calls was refused
    hangs_up: bool = False


class Conductor:
    """Asks one call's chat model for as many rounds as its tools need, and sees that each result is told."""

    def __init__(
        self,
        events: EventSink,
        active: ActiveAgent,
        history: History,
        tasks: CallTasks,
        ending: Ending,
        changes: Changes,
        audio_model: AudioModel | None,
    ) -> None:
        self._events, self._active, self._tasks = events, active, tasks
        self._history, self._changes = history, changes
        self._ending, self._audio_model, self._built_in = ending, audio_model, BuiltInTools(active, tasks)
        self._calls, self._turn = ModelCalls(history, tasks, self._built_in), _Turn()
        self._tellings: dict[int, _Telling] = {}  # by reply

    @property
    def is_in_charge(self) -> bool:
        has_other_voice = self._audio_model and self._audio_model.answers()
        return self._tasks.enabled and not has_other_voice and calls_tools(self._active.engines.chat_model)

    @property
    def has_left_turn(self) -> bool:
        """Whether the newest turn needs no answer until it has been passed on to a new agent."""
        return self._turn.is_left

    @property
    def _turn_text(self) -> str:
        return self._history.text_of(self._turn.number)

    @property
    def tools(self) -> Sequence[ToolSpec]:
        return [*self._built_in.agents_tools, *self._built_in.specs] if self.is_in_charge else ()

    @property
    def note(self) -> str:
        """What the model is told of the live tasks, or nothing if there are none."""
        live = [self._described(task) for task in in_hand(self._tasks.shown)] if self.is_in_charge else []
        return LIVE_TASKS.format(tasks=json.dumps(live, ensure_ascii=False)) if live else ""

    def tells(self, task: Task) -> bool:
        """Return whether the model is to put a task's result into words now."""
        is_untold = task.ended.is_set() and task.record.delivery == "pending"
        return self.is_in_charge and is_untold and task.worded_by == "talker" and task in self._calls

    async def converse(self, reply: Reply, ask: Ask, results: Sequence[Task] = ()) -> AsyncGenerator[Piece]:
        """Yield the model's words, over as many requests as its tools need. It begins with any `results`."""
        number = reply.number
        while True:
            for task in results:
                self._calls.give_results(task, as_news=True)
                self._telling(number).tasks.append(task)
                self._telling(number).answered = False
            calls: list[ToolCall] = []
            reply.may_be_silent = number in self._tellings
            async with aclosing(self._one_response(number, ask, calls)) as pieces:
                async for piece in pieces:
                    yield piece
            if self.is_in_charge and not calls:
                yield self._words_for_silence(reply)
                return
            reply.may_be_silent = True
            yield " "
            while not await within(SIGN_OF_LIFE_SECONDS, reply.adopted.wait()):  # no tool runs on a guess
                yield None
            yield None  # which has the lead-in voiced
            if not self.is_in_charge:
                yield self._hand_to_reasoner()
                return
            if self._turn.rounds >= MOST_ROUNDS:
                yield self._active.phrase("out_of_steps")
                return
            made = self._start(calls, reply)
            yield "".join(f"{outcome.words} " for outcome in made.outcomes if outcome.must_be_said)
            results = await self._quick_results(made.started, reply)
            if not all([await task.accepted() for task in self._tasks.audience.in_focus if task.asked_for]):
                return  # it could not be stored, as its result will say
            if not results and all(outcome.words for outcome in made.outcomes):
                yield self._closing_words(reply, made)
                return

    def read(self, event: events.Event) -> None:
        match event:
            case events.TurnReopened():
                self._turn.reopened = True
            case events.TurnEnded(turn=number):
                if not self._turn.reopened:
                    self._calls.begin_turn()
                self._turn, self._ending.has_said_goodbye = _Turn(number), False
            case events.HandedOver():
                self._turn.is_left = self._turn.rounds > 0
            case RequestPassedOn():
                self._turn.is_left = False
            case events.TaskChanged() | events.Routed() | events.NoticeTaken():
                self._calls.settle()
            case events.ReplyEnded() if telling := self._tellings.pop(event.reply, None):
                self._conclude(telling, event)

    async def _one_response(self, reply: int, ask: Ask, calls: list[ToolCall]) -> AsyncGenerator[Piece]:
        """Yield one response, and put its calls into `calls`. Those of a client's functions are passed on."""
        has_begun, text = False, ""  # once it has begun, no fallback takes over
        async with aclosing(ask()) as pieces:
            async for piece in pieces:
                if not (has_begun or self.is_in_charge):  # one that has no tools would make their results up
                    return
                has_begun = has_begun or bool(piece)
                if isinstance(piece, ToolCall) and piece not in self._active.client.tools:
                    calls.append(piece)
                    continue
                text += piece if isinstance(piece, str) else ""
                if (telling := self._tellings.get(reply)) and not telling.answered:
                    telling.answered = has_answer(text)
                yield piece
        if tag := closing_tag(text):  # or the rest of the reply would count as thinking too
            yield tag

    def _telling(self, reply: int) -> _Telling:
        return self._tellings.setdefault(reply, _Telling())

    def _start(self, calls: Sequence[ToolCall], reply: Reply) -> Round:
        self._turn.rounds += 1
        telling = self._telling(reply.number)
        with self._events.deferred():
            # What it has only looked up is a step to these calls. A change must still be told.
            for task in [task for task in telling.tasks if not task.went_through]:
                telling.tasks.remove(task)
                self._tasks.audience.count_as_told(task)
            made = self._calls.run(calls, self._turn_text, reply.number, reply.take_words())
        telling.answered, telling.failed = False, any(outcome.failed for outcome in made.outcomes)
        telling.hangs_up |= any(outcome.hangs_up for outcome in made.outcomes)
        return made

    async def _quick_results(self, started: Sequence[Task], reply: Reply) -> list[Task]:
        """Wait for new tasks for a moment, or for as long as the lead-in lasts. Return those to be told."""
        covered = min(reply.utterance.seconds_ahead, self._active.settings.llm_timeout / 2)
        await within(max(QUICK_SECONDS, covered), self._events.until(lambda: self._have_spoken(started)))
        await self._changes.until_made()
        # After a handover or an update, they get a reply of their own, in the new voice.
        return [task for task in started if self.tells(task) and reply.agent is self._active.agent]

    def _have_spoken(self, tasks: Sequence[Task]) -> bool:
        """Return whether each task has ended, or has words of its own waiting."""
        return all(task.ended.is_set() or self._tasks.audience.has_words_of([task]) for task in tasks)

    def _closing_words(self, reply: Reply, made: Round) -> str:
        """Return what to say if the model has said nothing, and is not asked again."""
        if reply.has_words or any(outcome.must_be_said for outcome in made.outcomes):
            return ""
        if made.outcomes:
            return next((each for each in made.outcomes if each.hangs_up), made.outcomes[0]).words
        if (
            self._turn.acknowledged
            or self._tasks.audience.has_words_of(made.started)
            or self._have_spoken(made.started)
        ):
            return ""
        self._turn.acknowledged = True
        return self._active.language.spoken.acknowledgements[0]

    def _words_for_silence(self, reply: Reply) -> str:
        """Return an apology if the model's calls have come to nothing, and it has not said so."""
        telling = self._tellings.get(reply.number)
        if not telling or telling.answered or telling.tasks:
            return ""
        has_other_words = reply.has_words or in_hand(self._tasks.shown)
        return self._active.phrase("failed") if telling.failed or not has_other_words else ""

    def _hand_to_reasoner(self) -> str:
        """Have the reasoner take a turn that the model failed at, unless that has begun on it."""
        if self._turn.rounds or not self._tasks.delegate(self._turn_text):
            return ""
        self._turn.rounds += 1
        return self._active.language.spoken.acknowledgements[0]

    def _described(self, task: Task) -> dict[str, object]:
        question = self._tasks.audience.question
        if question and self._tasks.audience.asker is task:
            state = AGREED if question.agreed else TO_BE_ASKED.format(question=question.text)
        elif task.working:
            state = f"Running. {clipped(task.progress, LONGEST_STATE)}".strip()
        else:
            state = "It has just ended. Its result is told after your reply."
        request = clipped(task.record.request, LONGEST_STATE)
        return {"task": self._built_in.number_of(task), "request": request, "state": state}

    def _conclude(self, telling: _Telling, ended: events.ReplyEnded) -> None:
        """Close what a reply has told. If it was cut short, its results stay queued and are told again."""
        audience = self._tasks.audience
        was_heard = not ended.cut or (ended.heard and not any(map(str.isalnum, ended.unheard)))
        for task in dict.fromkeys(telling.tasks) if was_heard else ():
            if telling.answered:
                audience.count_as_told(task)
            else:  # the model failed or kept silent, so the result is said as it is
                task.worded_by = "tool"
                audience.tell_anew(task)
        self._calls.settle()
        if telling.hangs_up and not ended.cut:
            self._ending.has_said_goodbye = True
