"""The interface of a tool's `ctx`."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

from voice_server.call_info import State
from voice_server.tools.call_control import CallControl
from voice_server.tools.conversation import Conversation
from voice_server.understanding.meanings import Verdict


class ToolContext(Conversation, Protocol[State]):
    """A tool's access to its task and call, given to the parameter of this type. Any thread may use it."""

    @property
    def task_id(self) -> str: ...

    @property
    def call_id(self) -> str | None:
        """The call that the task belongs to, if any. It may have ended."""

    @property
    def call(self) -> CallControl:
        """Who is calling, keys, changes to the agent and hanging up. Raises `CallError` with no live call."""

    @property
    def caller(self) -> str | None:
        """An opaque id that stays the same from call to call, if there is one. A phone's can be forged."""

    @property
    def request(self) -> str:
        """The caller's words that started the task."""

    @property
    def now(self) -> datetime:
        """In the agent's `timezone`."""

    @property
    def state(self) -> State:
        """Shared by all tools and hooks of one call. It is not stored."""

    def progress(self, text: str) -> None:
        """Set the progress, which is shown on the page, and said if the caller asks how it is going."""

    def say(self, text: str, *, urgent: bool = False) -> None:
        """Say this when nobody has the floor. Urgent words take it, and are heard whole."""

    def show(self, text: str) -> None:
        """Put text on the caller's page without saying it."""

    async def ask(self, question: str) -> str | None:
        """Ask the caller, and return their answer or None. The tool's deadline is paused meanwhile."""


@dataclass(frozen=True)
class Prompt:
    """A question for a detail, and how to listen to its answer."""

    question: str
    hint: str = ""
    is_whole: Callable[[str], bool] | None = None
    secret: bool = False
    holds_detail: Callable[[str], bool] | None = None  # words that do are the answer, and go to no model
    yes_or_no: str = ""  # the question that the answer is judged against, if it is one of those
    for_name: bool = False


@dataclass(frozen=True)
class Answer:
    """The caller's answer to a `Prompt`."""

    text: str
    heard_out: bool  # it began after the question's last word
    typed: bool = False
    verdict: Verdict | None = None  # on a yes-or-no question, if a model has judged it


class TaskContext(ToolContext[Any], Protocol):
    """A `ToolContext` with the further methods that the built-in tools need."""

    async def hear(self, prompt: Prompt) -> Answer | None: ...

    def stop_listening(self) -> None: ...

    def keep_secret(self, value: str) -> None: ...

    async def subtask(self, request: str) -> str: ...

    async def set_timer(self, seconds: float, text: str, *, wakes_reasoner: bool) -> None: ...

    async def cancel_timers(self) -> list[str]: ...

    @property
    def data_dir(self) -> Path: ...

    async def has_private_folder(self) -> bool:
        """Return whether the caller has a private folder, without making one."""

    async def private_folder(self) -> Path:
        """Return the folder for what this caller writes, making it if need be.

        Ask at each use: it may be deleted, or change when the caller is proved.
        """
