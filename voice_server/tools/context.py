"""What a running tool may do besides return."""

from typing import Any, Protocol

from voice_server.tools.call_control import CallControl


class ToolContext(Protocol):
    """Given to a parameter with this type. Its methods may be called from any thread."""

    @property
    def task_id(self) -> str: ...

    @property
    def call_id(self) -> str | None:
        """The call that the task belongs to, if any. It may have ended."""

    @property
    def call(self) -> CallControl:
        """Who is calling, keys, transfer and hanging up. Raises `CallError` if there is no live call."""

    @property
    def caller(self) -> str | None:
        """An opaque id that stays the same from call to call, if the transport vouches for one."""

    @property
    def state(self) -> dict[str, Any]:
        """Shared by all tools and hooks of one call. It is not stored."""

    def progress(self, text: str) -> None:
        """Shown on the page, and said if the caller asks how it is going."""

    def say(self, text: str, *, urgent: bool = False) -> None:
        """Said when nobody has the floor. Urgent words take it, and are heard whole."""

    def show(self, text: str) -> None:
        """Puts text on the caller's page without saying it."""

    async def ask(self, question: str) -> str | None:
        """The caller's answer, or None if none comes. The tool's deadline waits meanwhile."""


class TaskContext(ToolContext, Protocol):
    """The same, with what only the built-in tools need."""

    async def subtask(self, request: str) -> str: ...

    async def set_timer(self, seconds: float, text: str, *, wakes_reasoner: bool) -> None: ...

    async def cancel_timers(self) -> list[str]: ...
