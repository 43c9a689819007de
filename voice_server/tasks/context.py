"""A tool's context. The tool runs in another thread, so each use hops to the server's loop."""

import asyncio
import contextvars
import logging
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from voice_server.agent import Agent, now_in
from voice_server.journal.events import TextShown
from voice_server.tasks.task import Task
from voice_server.tasks.trajectory import clipped
from voice_server.tools.call_control import CallControl, CallError, RelayedControl
from voice_server.tools.context import Answer, Prompt
from voice_server.tools.stopwatch import Stopwatch

if TYPE_CHECKING:
    from voice_server.tasks.driver_context import DriverContext

T = TypeVar("T")
log = logging.getLogger("voice_server")
LONGEST_TEXT = 100_000
LONGEST_PROGRESS = 200
MOST_MESSAGES = 200  # of a kind from one run of a tool, so that a loop cannot flood the call


class Services(Protocol):
    """What the built-in tools ask of the server."""

    async def subtask(self, parent: Task, request: str) -> str: ...
    async def set_timer(self, task: Task, seconds: float, text: str, *, wakes_reasoner: bool) -> None: ...
    async def cancel_timers(self, task: Task) -> list[str]: ...
    @property
    def data_dir(self) -> Path: ...
    async def has_private_folder(self, task: Task) -> bool: ...
    async def private_folder(self, task: Task) -> Path: ...

    def driver_context_for(self, task: Task, context: "Context") -> "DriverContext": ...


class Context:
    def __init__(self, task: Task, services: Services, deadline: asyncio.Timeout) -> None:
        self.task_id, self.state, self.request = task.id, task.state, task.record.request
        self.call_id, self.caller = task.record.call_id, task.record.caller
        self._task, self._services, self._stopwatch = task, services, Stopwatch(deadline)
        self._loop = asyncio.get_running_loop()
        self._messages, self._wait_was_cancelled = Counter[str](), False
        self._waits: set[asyncio.Task[Any]] = set()
        self._holding = ExitStack()
        self._open = True
        self._driver: DriverContext | None = None

    @property
    def call(self) -> CallControl:
        if not (control := self._task.audience.control):
            raise CallError("This task has no live call.")
        return RelayedControl(control, self)

    @property
    def agent(self) -> Agent | None:
        return self._task.toolbox.agent if self._task.toolbox else None

    @property
    def now(self) -> datetime:
        return now_in(self.agent.timezone if self.agent else None)

    @property
    def was_waiting(self) -> bool:
        """Whether it is waiting for the caller or a sub-task, or was when it was cancelled."""
        return bool(self._waits) or self._wait_was_cancelled

    def progress(self, text: str) -> None:
        self._send("progress", text, lambda text: self._task.report_progress(clipped(text, LONGEST_PROGRESS)))

    def say(self, text: str, *, urgent: bool = False) -> None:
        self._task.has_spoken = True
        self._send("say", text, lambda text: self._task.audience.say(self._task, text, urgent=urgent))

    def show(self, text: str) -> None:
        self._task.has_spoken = True
        self._send("show", text, lambda text: self._task.audience.record(TextShown(text)))

    async def ask(self, question: str) -> str | None:
        question = self._task.scrub(_checked(question))
        return await self.wait(lambda: self._task.audience.ask(self._task, question))

    async def hear(self, prompt: Prompt) -> Answer | None:
        prompt = replace(prompt, question=self._task.scrub(_checked(prompt.question)))
        self.post(self.hold_keys)
        return await self.wait(lambda: self._task.audience.hear(self._task, prompt))

    def stop_listening(self) -> None:
        self.post(lambda: self._task.audience.stop_listening(self._task))

    def keep_secret(self, value: str) -> None:
        self._task.audience.keep_secret(value)  # at once, since the tool's result may follow

    async def subtask(self, request: str) -> str:
        return await self.wait(lambda: self._services.subtask(self._task, request))

    async def set_timer(self, seconds: float, text: str, *, wakes_reasoner: bool) -> None:
        await self.at_home(
            lambda: self._services.set_timer(
                self._task, seconds, self._task.scrub(text), wakes_reasoner=wakes_reasoner
            )
        )

    async def cancel_timers(self) -> list[str]:
        return await self.at_home(lambda: self._services.cancel_timers(self._task))

    @property
    def data_dir(self) -> Path:
        return self._services.data_dir

    async def has_private_folder(self) -> bool:
        return await self.at_home(lambda: self._services.has_private_folder(self._task))

    async def private_folder(self) -> Path:
        return await self.at_home(lambda: self._services.private_folder(self._task))

    async def driver_context(self) -> "DriverContext":
        async def take() -> "DriverContext":
            self._driver = self._services.driver_context_for(self._task, self)
            return self._driver

        return await self.at_home(take)

    def close(self) -> None:
        """The tool has ended, or was given up on: what it still says is out of date."""
        self._open = False
        self._stopwatch.close()
        if self._driver:
            self._driver.close()
        self._task.audience.stop_listening(self._task)
        self._holding.close()
        for wait in self._waits:
            wait.cancel()

    def post(self, job: Callable[[], None]) -> None:
        if self._open:
            with suppress(RuntimeError):  # the server has stopped
                self._loop.call_soon_threadsafe(job, context=contextvars.Context())

    async def wait(self, job: Callable[[], Coroutine[Any, Any, T]]) -> T:
        return await self.at_home(lambda: self._off_the_clock(job()))

    def hold_keys(self) -> None:
        if self._open:
            self._holding.enter_context(self._task.audience.holding_keys())

    def note_leaving(self) -> None:
        self._task.close("stale")  # or the caller's next call would open with its result

    def _send(self, kind: str, text: str, deliver: Callable[[str], None]) -> None:
        text = _checked(text)
        self._messages[kind] += 1
        if self._messages[kind] <= MOST_MESSAGES:
            self.post(lambda: deliver(self._task.scrub(text)))
        elif self._messages[kind] == MOST_MESSAGES + 1:
            log.warning("A tool has called ctx.%s %d times, and the rest are dropped.", kind, MOST_MESSAGES)

    async def at_home(self, job: Callable[[], Coroutine[Any, Any, T]]) -> T:
        async def run() -> T:
            if not self._open:
                raise RuntimeError("the tool's context is used after the tool has ended")
            return await job()

        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run(), self._loop))

    async def _off_the_clock(self, job: Coroutine[Any, Any, T]) -> T:
        self._waits.add(wait := asyncio.create_task(job))
        try:
            with self._stopwatch.stopped():
                return await wait
        except asyncio.CancelledError:
            self._wait_was_cancelled = True
            raise
        finally:
            self._waits.discard(wait)


def _checked(text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"a string is needed, not {type(text).__name__}")
    if len(text) > LONGEST_TEXT:
        raise ValueError(f"the text is longer than {LONGEST_TEXT} characters")
    return text.encode(errors="replace").decode()
