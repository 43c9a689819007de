"""The `ctx` that a tool is given."""

import logging
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

from voice_server.agent import Agent, now_in
from voice_server.journal.events import TextShown
from voice_server.plain_text import without_surrogates
from voice_server.settings import Settings
from voice_server.store.files import Files, Owner
from voice_server.tasks.driver_context import DriverContext
from voice_server.tasks.run_config import RunConfig
from voice_server.tasks.task import LONGEST_PROGRESS, Task
from voice_server.tasks.timers import Timers
from voice_server.tasks.tool_scope import ToolScope
from voice_server.tasks.trajectory import clipped
from voice_server.tools.call_control import CallControl, CallError, RelayedControl
from voice_server.tools.context import Answer, Prompt
from voice_server.tools.conversation import Contributions, RelayedConversation
from voice_server.tools.tool import ToolError

T = TypeVar("T")
log = logging.getLogger("voice_server")
LONGEST_TEXT = 100_000
# Of a kind from one run of a tool, so that a loop cannot flood the call.
MOST_MESSAGES, MOST_CHARACTERS = 200, 200_000


class Services(Protocol):
    """The parts of the task manager that the built-in tools use."""

    settings: Settings
    timers: Timers
    files: Files

    def config_for(self, agent: Agent) -> RunConfig: ...

    async def subtask(self, parent: Task, request: str) -> str: ...

    def folder_owner(self, task: Task) -> Owner: ...


class Context(RelayedConversation):
    """The `TaskContext` of one run of a tool, and the `Relay` behind its `call`.

    The tool runs in another thread, so whatever changes the task goes through the scope.
    """

    def __init__(self, services: Services, task: Task, scope: ToolScope) -> None:
        self.task_id, self.state, self.request = task.id, task.state, task.record.request
        self.call_id, self.caller = task.record.call_id, task.record.caller
        self._services, self._task, self._scope = services, task, scope
        self._messages, self._characters = Counter[str](), Counter[str]()
        self._holding = ExitStack()
        self._driver: DriverContext | None = None
        scope.on_close(self._close)

    @property
    def call(self) -> CallControl:
        if not (control := self._task.audience.control):
            raise CallError("This task has no live call.")
        return RelayedControl(control, self)

    @property
    def _contributions(self) -> Contributions | None:
        return control.contributions if (control := self._task.audience.control) else None

    @property
    def agent(self) -> Agent | None:
        return self._task.agent

    @property
    def now(self) -> datetime:
        return now_in(self.agent.timezone if self.agent else None)

    def progress(self, text: str) -> None:
        text = clipped(self._task.scrub(_checked(text)), LONGEST_PROGRESS)
        self._send("progress", text, self._task.report_progress)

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
        task, timers = self._task, self._services.timers
        await self._scope.run(
            lambda: timers.set(task, seconds, task.scrub(text), wakes_reasoner=wakes_reasoner)
        )

    async def cancel_timers(self) -> list[str]:
        return await self._scope.run(lambda: self._services.timers.cancel(self._task))

    @property
    def data_dir(self) -> Path:
        return self._services.settings.data_dir

    async def has_private_folder(self) -> bool:
        services = self._services
        return await self._scope.run(lambda: services.files.has_folder(services.folder_owner(self._task)))

    async def private_folder(self) -> Path:
        services = self._services
        return await self._scope.run(lambda: services.files.folder(services.folder_owner(self._task)))

    async def driver_context(self) -> DriverContext:
        """Let the tool take its task over. Raise `ToolError` if another driver has it."""

        async def take() -> DriverContext:
            if self._task.listener:
                raise ToolError("This task is already working on a screen. Wait for that to end.")
            assert self._task.agent
            self._driver = DriverContext(
                self._task, self._services.config_for(self._task.agent), self._scope, self.ask
            )
            return self._driver

        return await self._scope.run(take)

    def post(self, job: Callable[[], None]) -> None:
        self._scope.post(job)

    async def wait(self, job: Callable[[], Coroutine[Any, Any, T]]) -> T:
        return await self._scope.wait(job)

    def hold_keys(self) -> None:
        if self._scope.is_open:
            self._holding.enter_context(self._task.audience.holding_keys())

    def note_leaving(self) -> None:
        self._task.close("stale")  # or the caller's next call would open with its result

    def note_speaking(self, *, is_question: bool) -> None:
        self._task.has_spoken = True

    def note_handed_over(self) -> None:
        task, audience = self._task, self._task.audience
        if not (control := audience.control):
            return
        if control.has_greeted or task.worded_by == "talker":  # which finds the result in the history
            self.note_leaving()
        if task.asked_for:
            control.pass_request_on(
                task.record.request, lambda: task.ended.is_set() and not audience.has_words_of([task])
            )

    def _send(self, kind: str, text: str, deliver: Callable[[str], None]) -> None:
        text, had_room = _checked(text), self._has_room(kind)
        self._messages[kind] += 1
        self._characters[kind] += len(text)
        if self._has_room(kind):
            self.post(partial(deliver, self._task.scrub(text)))
        elif had_room:
            log.warning("A tool has sent too much by ctx.%s, and the rest is dropped.", kind)

    def _has_room(self, kind: str) -> bool:
        return self._messages[kind] <= MOST_MESSAGES and self._characters[kind] <= MOST_CHARACTERS

    def _close(self) -> None:
        if self._driver:
            self._driver.close()
        self._task.audience.stop_listening(self._task)
        self._holding.close()


def _checked(text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"a string is needed, not {type(text).__name__}")
    if len(text) > LONGEST_TEXT:
        raise ValueError(f"the text is longer than {LONGEST_TEXT} characters")
    return without_surrogates(text)
