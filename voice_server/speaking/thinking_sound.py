"""Plays an agent's `thinking_sound` while the caller waits."""

import asyncio
from collections.abc import Callable
from math import inf
from pathlib import Path

from voice_server.audio.background import Background
from voice_server.audio.playout import Playout
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.floor.state import Floor, State
from voice_server.jobs import Jobs, Slot
from voice_server.journal import asking, events
from voice_server.journal.sink import EventSink
from voice_server.speaking.sounds import read_sound

AFTER_SECONDS = 1.0  # of waiting, so that a quick turn has none
TASK_SECONDS = 30.0  # after which a task is one that runs in the background, and nobody waits for it


class ThinkingSound:
    """Decides when the sound is heard. It is no reply, and sends no event but an error."""

    def __init__(
        self, events: EventSink, jobs: Jobs, active: ActiveAgent, playout: Playout, floor: Callable[[], Floor]
    ) -> None:
        self._events, self._jobs, self._active = events, jobs, active
        self._playout, self._floor = playout, floor
        self._file: str | Path | None = None
        self._sounds: dict[str | Path, asyncio.Task[Background | None]] = {}
        self._tasks: dict[str, float] = {}  # those at work, and until when each is waited for
        self._question: asking.QuestionAsked | None = None
        self._since: float | None = None  # when this wait began
        self._until = 0.0
        self._playing = Slot(jobs)

    def read(self, event: events.Event) -> None:
        self._follow_tasks(event)
        if (file := self._active.agent.thinking_sound) != self._file:
            self._file = file
            self._stop(at_once=True)
            if file and file not in self._sounds:
                self._sounds[file] = self._jobs.start(self._load(Path(file)))
        if not file:
            return
        floor, now = self._floor(), self._events.now()
        is_taken = floor.state not in (State.IDLE, State.THINKING) or floor.turn or floor.away
        if is_taken or self._events.ended:
            self._stop(at_once=True)
            return
        if isinstance(event, events.CallConnected | events.KeysPressed):  # the wait begins anew
            self._stop(at_once=True)
        for_tasks = 0.0 if self._question else max(self._tasks.values(), default=0.0)
        until = inf if floor.state is State.THINKING else for_tasks
        if until <= now:
            self._stop(at_once=False)
        elif until != self._until:
            self._since, self._until = now if self._since is None or self._until < now else self._since, until
            self._playing.start(self._play(self._sounds[file], self._since + AFTER_SECONDS, until))

    def _follow_tasks(self, event: events.Event) -> None:
        question = self._question
        match event:
            case events.TaskChanged(status="working"):
                self._tasks.setdefault(event.task, event.at + TASK_SECONDS)
            case events.TaskChanged():
                self._tasks.pop(event.task, None)
                self._question = None if question and question.task == event.task else question
            case asking.QuestionAsked():
                self._question = event
            case (
                events.ApprovalClosed(approval=closed)
                | asking.QuestionWithdrawn(id=closed)
                | asking.AnswerJudged(id=closed, verdict="answer")
            ) if question and question.id == closed:
                self._question = None
                if question.task in self._tasks:  # the caller has answered, and waits for it again
                    self._tasks[question.task] = event.at + TASK_SECONDS

    def _stop(self, *, at_once: bool) -> None:
        self._playing.cancel()
        self._since, self._until = None, 0.0
        if sound := self._playout.background:
            (sound.stop if at_once else sound.fade_out)()

    async def _load(self, path: Path) -> Background | None:
        try:
            return await asyncio.to_thread(Background, await read_sound(path))
        except Exception as error:
            self._events.report("thinking sound", error)
            return None

    async def _play(self, loading: asyncio.Task[Background | None], start: float, until: float) -> None:
        await asyncio.sleep(start - self._events.now())
        if (sound := await asyncio.shield(loading)) and self._events.now() < until:
            self._playout.background = sound
            sound.fade_in()
            if until < inf:
                await asyncio.sleep(until - self._events.now())
                sound.fade_out()
