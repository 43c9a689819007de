"""Whom a task works for."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Protocol

from voice_server.journal.events import Consent, Event
from voice_server.store.records import Origin
from voice_server.tasks.toolbox import Toolbox
from voice_server.tools.call_control import CallControl
from voice_server.tools.context import Answer, Prompt

if TYPE_CHECKING:
    from voice_server.tasks.task import Task


class Audience(Protocol):
    """A call, or a terminal. The defaults are those of a task with nobody there."""

    call_id: str | None = None
    caller: str | None = None
    control: CallControl | None = None
    toolbox: Toolbox | None = None
    state: Any = None

    @property
    def origin(self) -> Origin:
        return {}

    def record(self, event: Event) -> None:
        return

    def say(self, task: "Task", text: str, *, urgent: bool) -> None:
        return

    def note(self, text: str, *, advice: bool = False) -> None:
        """For the fast model's eyes only."""
        return

    async def ask(self, task: "Task", question: str) -> str | None:
        return None

    async def hear(self, task: "Task", prompt: Prompt) -> Answer | None:
        answer = await self.ask(task, prompt.question)
        return None if answer is None else Answer(answer, heard_out=True, typed=True)

    def stop_listening(self, task: "Task") -> None:
        return

    def holding_keys(self) -> AbstractContextManager[None]:
        """Within it, keys that are typed ahead wait for the next prompt."""
        return nullcontext()

    def keep_secret(self, value: str) -> None:
        return

    def scrub(self, text: str) -> str:
        return text

    async def consent(self, task: "Task", question: str) -> Consent:
        return "nobody"

    def follow(self, task: "Task") -> None:
        """This task, finished or not, is now the audience's."""
        return

    def tell(self, task: "Task") -> None:
        """The task has ended. Once its result has been heard, call `task.close`."""
        return


class Nobody(Audience):
    pass
