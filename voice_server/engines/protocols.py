"""What an engine must offer. Its entry point is a callable `(Settings, Scheduler) -> engine`."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from voice_server.audio.frames import Samples
from voice_server.engines.tokens import ANSWER_TOKENS, tokens_of_message, tokens_of_tools

Message = dict[str, str]  # "role" and "content"
Entry = dict[str, Any]  # a message in OpenAI's form, which may also make or answer tool calls
# Some chat templates refuse a conversation that the assistant opens or closes.
OPENING: Message = {"role": "user", "content": "(The call connects.)"}
GO_ON: Message = {"role": "user", "content": "(Now answer what I said before that.)"}
SMALL_TALK = (
    *("Hello.", "Hi there, how are you?", "Good morning.", "Thank you.", "Thanks a lot, that's all."),
    *("Goodbye.", "Have a nice day.", "Okay, great.", "Yes.", "No.", "Sorry about that.", "That's funny."),
    *("Who are you?", "What's your name?", "Are you a real person?", "Can you hear me?", "Tell me a joke."),
    *("Could you repeat that?", "What can you do?", "Hold on a second.", "Take your time.", "I'm fine."),
)


class ModelFiles(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def licence(self) -> str: ...
    @property
    def path(self) -> Path: ...
    def is_ready(self) -> bool: ...
    def fetch(self) -> Path:
        """Blocks until the model is whole on disk."""


class Engine(Protocol):
    """Making one is cheap and loads nothing. Subclass an engine's protocol to inherit these defaults."""

    def files(self) -> Sequence[ModelFiles]:
        return ()

    async def start(self) -> None:
        """Load and warm, once `files` are fetched."""
        return

    async def aclose(self) -> None:
        return


class Detection(Protocol):
    async def score(self, windows: Samples) -> Sequence[float]:
        """The chance of speech in each row of 16 kHz audio. Rows follow on from the last call's."""


class Detector(Engine, Protocol):
    window: int  # samples in a row; a multiple of 4

    def open(self) -> Detection:
        """State of its own for one call."""


@dataclass(frozen=True)
class Words:
    text: str
    confidence: float = 1.0  # from 0 to 1
    # The model's own picture of how the audio ends, under the model's name. The end-of-turn
    # predictor uses one that it has weights for.
    ending: tuple[str, Samples] | None = None


class Recognition(Protocol):
    """One turn: 16 kHz audio in, its whole text so far out."""

    def feed(self, samples: Samples) -> None: ...

    async def partial(self) -> Words:
        """The best guess while the caller talks. May be cancelled."""

    async def flush(self) -> Words:
        """The text of all that was fed. More audio may follow, and this may be cancelled."""

    def close(self) -> None:
        return


class Recogniser(Engine, Protocol):
    cheap_partials: bool = True  # if not, it is asked for one only over the agent's voice

    def open(self, language: str, expected: Sequence[str] = (), hint: str = "") -> Recognition:
        """`expected` are single words that may well be the whole turn, and `hint` is text like it.

        An engine may ignore both.
        """

    def open_translation(self, language: str) -> Recognition | None:
        """Like `open`, and the text is English. None if the model cannot do that."""
        return None

    async def identify(self, audio: Samples) -> tuple[str, float] | None:
        """The code of the language that is spoken, and how likely that is. None if the model cannot tell."""
        return None


class TurnDetector(Engine, Protocol):
    async def finished(self, audio: Samples) -> float:
        """The chance that the turn which ends with this 16 kHz audio is over."""


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]  # a JSON schema


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str  # JSON, unless the model has made a mistake
    id: str = ""


Piece = str | ToolCall | None  # None says that a call is being written


@dataclass(frozen=True)
class Thought:
    """With no calls, the text is the answer."""

    text: str = ""
    calls: Sequence[ToolCall] = ()


class Chat(Protocol):
    """One call's use of a chat model."""

    def reply(self, messages: Sequence[Message]) -> AsyncGenerator[str]:
        """Pieces of text. Closing the generator stops the model."""

    def act(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> AsyncGenerator[Piece]:
        """Like `reply`, and the model may call tools."""
        return self.reply(messages)

    async def prefill(self, messages: Sequence[Message]) -> None:
        """A hint that the next prompt will begin like this. Ignore it where requests cost money."""
        return

    def close(self) -> None:
        return


class ChatModel(Engine, Protocol):
    small: bool = False  # slow by the token, and not to be trusted with tools or with notes in its prompt
    context_tokens: int | None = None  # read for each prompt; None leaves it to `llm_context_tokens`

    def open(self) -> Chat: ...


class Reasoner(Engine, Protocol):
    small: bool = False  # not to be trusted to own up to a failure

    context_tokens: int = 16_000

    def room(self, system: Entry, tools: Sequence[ToolSpec]) -> int:
        """The tokens that are left for a task's messages, beside these and an answer."""
        return self.context_tokens - tokens_of_message(system) - tokens_of_tools(tools) - ANSWER_TOKENS

    async def ready(self) -> None:
        """Returns once it can think. `start` need not wait for that, and may leave even `files` to this."""
        return

    async def think(self, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> Thought:
        """One step. The first entry is the system prompt. Cancelling it stops the model."""

    async def judge(self, instructions: str, text: str, schema: dict[str, Any]) -> Any:
        """Parsed JSON that should fit the schema."""

    async def prefill(self, system: Entry, tools: Sequence[ToolSpec]) -> None:
        """A hint that tasks will begin like this. Ignore it where requests cost money."""
        return


class Router(Engine, Protocol):
    async def needs_tools(self, text: str, instructions: str, tools: Sequence[ToolSpec]) -> bool:
        """Whether a caller's turn is for the reasoner. It delays the reply, so it must take milliseconds."""


class Embedder(Engine, Protocol):
    """Its methods block. The documents' indexer makes one of its own, in another process."""

    def load(self) -> None: ...

    def vector(self, text: str) -> Samples:
        """Of length 1."""

    def nearest(self, text: str, others: Sequence[str]) -> float:
        """The best cosine similarity."""
        return max((float(self.vector(text) @ self.vector(other)) for other in others), default=0.0)


@dataclass(frozen=True)
class Speech:
    samples: Samples
    rate: int
    # When each space-separated word ends, in seconds from the start of the text's audio. Give them in
    # order, no later than the audio that they mark. Without them, words are spread evenly.
    word_ends: Sequence[float] = ()


class Synthesiser(Engine, Protocol):
    def speak(self, text: str, voice: str) -> AsyncGenerator[Speech]:
        """Chunks of any size and rate. Text that ends without punctuation is about to be continued."""

    def voice_for(self, language: str, preferred: str) -> str:
        """`preferred`, or else an installed voice that speaks the language. Raises `NoVoice`."""
        return preferred
