"""Whom a task works for."""

from typing import TYPE_CHECKING, Any, Protocol

from voice_server.journal.events import Consent, Event
from voice_server.tools.call_control import CallControl

if TYPE_CHECKING:
    from voice_server.reasoning.task import Task


class Audience(Protocol):
    """A call, or a terminal. The defaults are those of a task with nobody there."""

    call_id: str | None = None
    caller: str | None = None
    control: CallControl | None = None
    state: dict[str, Any]

    def record(self, event: Event) -> None:
        return

    def say(self, task: "Task", text: str, *, urgent: bool) -> None:
        return

    def note(self, text: str, *, advice: bool = False) -> None:
        """For the fast model's eyes only."""
        return

    async def ask(self, task: "Task", question: str) -> str | None:
        return None

    async def consent(self, task: "Task", question: str) -> Consent:
        return "nobody"

    def follow(self, task: "Task") -> None:
        """This task, finished or not, is now the audience's."""
        return

    def tell(self, task: "Task") -> None:
        """The task has ended. Once its result has been heard, call `task.close`."""
        return


class Nobody(Audience):
    def __init__(self) -> None:
        self.state = {}
