"""The interface through which a task reaches the call or terminal that it works for."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

from typing_extensions import TypeVar

from voice_server.journal.events import Consent, Event
from voice_server.store.records import Origin
from voice_server.tasks.toolbox import Toolbox
from voice_server.tools.call_control import CallSide
from voice_server.tools.context import Answer, Prompt

# Always `Task`, which holds an audience and so cannot be imported here.
TaskT = TypeVar("TaskT", contravariant=True, default=Any)


class Audience(Protocol[TaskT]):
    """Whoever hears a task's words and answers its questions: a call, or a terminal.

    The default methods behave as if nobody were there.
    """

    call_id: str | None = None
    caller: str | None = None
    control: CallSide | None = None
    toolbox: Toolbox | None = None  # of the agent that new tasks work for; a handover replaces it
    state: Any = None

    @property
    def origin(self) -> Origin:
        """What is stored with a task to find its agent and its owner after the call."""
        return {}

    def record(self, event: Event) -> None:
        return

    def say(self, task: TaskT, text: str, *, urgent: bool) -> None:
        return

    def note(self, text: str, *, advice: bool = False) -> None:
        """Add text to the chat model's prompt without saying it."""
        return

    async def ask(self, task: TaskT, question: str) -> str | None:
        """Ask a question and return the answer, or None if none comes."""
        return None

    async def hear(self, task: TaskT, prompt: Prompt) -> Answer | None:
        """Ask for a detail, and listen to the answer in the way that the prompt describes."""
        answer = await self.ask(task, prompt.question)
        return None if answer is None else Answer(answer, heard_out=True, typed=True)

    def stop_listening(self, task: TaskT) -> None:
        """Undo the way of listening that `hear` set up."""
        return

    def holding_keys(self) -> AbstractContextManager[None]:
        """Return a context in which keys that are typed ahead wait for the next prompt."""
        return nullcontext()

    def keep_secret(self, value: str) -> None:
        """Have `scrub` mask this value from now on."""
        return

    def scrub(self, text: str) -> str:
        """Return the text with its secrets masked."""
        return text

    async def consent(self, task: TaskT, question: str) -> Consent:
        """Ask for consent to an action, and return how it was given or why it was not."""
        return "nobody"

    def has_words_of(self, tasks: Sequence[TaskT]) -> bool:
        """Return whether one of these tasks has something waiting to be said."""
        return False

    def follow(self, task: TaskT) -> None:
        """Take on a task, which may have ended already."""
        return

    def tell(self, task: TaskT) -> None:
        """Announce the result of a task that has ended, and call `task.close` once it has been heard."""
        return


class Nobody(Audience[object]):
    """The audience of a task that has no live call."""
