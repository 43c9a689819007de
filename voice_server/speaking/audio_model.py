"""What a call and an audio model, which takes audio and gives audio, ask of each other."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from voice_server.audio.frames import Samples
from voice_server.audio.input import AudioInput
from voice_server.audio.playout import Playout
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.conversation.dictation import Dictation
from voice_server.conversation.history import History
from voice_server.engines.protocols import Speech, ToolCall, ToolSpec
from voice_server.floor.state import Floor
from voice_server.journal.events import Event
from voice_server.journal.sink import EventSink
from voice_server.store.records import TaskRecord

Part = Speech | str | ToolCall  # of a reply; a string is the words that are being said


class Delegation(Protocol):
    """The call's tasks, as a model that hands work to them sees them."""

    @property
    def enabled(self) -> bool: ...

    @property
    def tools(self) -> Sequence[ToolSpec]: ...

    @property
    def is_asking(self) -> bool: ...

    def delegate(self, request: str) -> TaskRecord | None: ...


@dataclass(frozen=True)
class AudioModelContext:
    """The parts of a call that an audio model reads. It changes the call only by events and `tasks`."""

    events: EventSink
    active: ActiveAgent
    history: History
    dictation: Dictation
    audio_input: AudioInput
    playout: Playout
    floor: Callable[[], Floor]
    tasks: Delegation


class AudioModel(ABC):
    """The source of replies under `omni` and `native`. While it is down, the chat model and voice answer."""

    can_call_tools = True
    holds_floor = False  # it decides by itself when to speak
    is_up = False

    @abstractmethod
    async def run(self) -> None:
        """Stay connected until cancelled."""

    @abstractmethod
    def read(self, event: Event) -> None:
        """Follow an event of the call."""

    @abstractmethod
    def answers(self) -> bool:
        """Return whether the next reply is the model's."""

    @abstractmethod
    def respond(self, reply: int, notes: str) -> AsyncGenerator[Part]:
        """Yield a reply, or raise `EngineError`. Closing it stops the model, where it can be stopped."""

    @abstractmethod
    def withdraw(self, reply: int) -> None:
        """Forget a reply that never reached the playout."""

    def retell(self, reply: int, words: str) -> AsyncGenerator[Part] | None:
        """Return a task's result in the model's own voice, if these words are one that it is waiting for."""
        return None

    def takes_guesses(self) -> bool:
        """Return whether it can be asked before the turn has ended."""
        return True

    def started(self, task: TaskRecord, calls: list[ToolCall]) -> None:
        """Note that this task will answer the model's tool calls."""
        return

    def hear(self, samples: Samples) -> None:
        """Take any of the caller's audio."""
        return

    def hear_speech(self, samples: Samples) -> None:
        """Take the audio of the open turn."""
        return
