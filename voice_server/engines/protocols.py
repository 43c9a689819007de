"""The interfaces that engines implement. An entry point is a callable `(Settings, Scheduler) -> engine`."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

from voice_server.audio.frames import Samples
from voice_server.engines.tokens import ANSWER_TOKENS, tokens_of_message, tokens_of_tools
from voice_server.understanding.queries import Reader

Message = dict[str, str]  # "role" and "content"
Entry = dict[str, Any]  # a message in OpenAI's form, which may also make or answer tool calls
# What a maker wants back unchanged, such as signatures, as JSON under the name of the engine that reads it.
# In an entry it is the field "opaque" of a tool call, or of an assistant's message that makes none.
Opaque = dict[str, Any]
# Some chat templates refuse a conversation that the assistant opens or closes.
OPENING: Message = {"role": "user", "content": "(The call connects.)"}
GO_ON: Message = {"role": "user", "content": "(Now answer what I said before that.)"}
PARTIAL_SECONDS = 1.2  # of speech, after which a recogniser is asked for another partial
SMALL_TALK = (
    *("Hello.", "Hi there, how are you?", "Good morning.", "Thank you.", "Thanks a lot, that's all."),
    *("Goodbye.", "Have a nice day.", "Okay, great.", "Yes.", "No.", "Sorry about that.", "That's funny."),
    *("Who are you?", "What's your name?", "Are you a real person?", "Can you hear me?", "Tell me a joke."),
    *("Could you repeat that?", "What can you do?", "Hold on a second.", "Take your time.", "I'm fine."),
)


class ModelFiles(Protocol):
    """A model on disk, which may have to be downloaded first."""

    @property
    def name(self) -> str: ...
    @property
    def licence(self) -> str: ...
    @property
    def path(self) -> Path: ...
    def is_ready(self) -> bool: ...
    def fetch(self) -> Path:
        """Download the model if need be, and return its path. Block until it is whole on disk."""


class Engine(Protocol):
    """The life cycle that every engine shares.

    Making one must be cheap, and load nothing. Subclass an engine's protocol to inherit these defaults.
    """

    runs_locally: bool = False  # on this machine, and so it is timed on a made-up turn at the server's start
    is_endpoint: bool = False  # at a provider, so the server's start does not wait for its answers

    def files(self) -> Sequence[ModelFiles]:
        """Return the models that must be fetched before `start`."""
        return ()

    async def start(self) -> None:
        """Load the model and warm it up. `files` have been fetched by now."""
        return

    async def check(self) -> None:
        """Try a provider's address, key and model, at no cost. Raise `EngineError` with the setting to mend.

        It is called after `start`, in the background and by the doctor.
        """
        return

    async def aclose(self) -> None:
        return


class Detection(Protocol):
    """One call's stream of voice activity detection."""

    async def score(self, windows: Samples) -> Sequence[float]:
        """Return the chance of speech in each row of 16 kHz audio. Rows continue from those last scored."""


class Detector(Engine, Protocol):
    """A voice activity detector (VAD)."""

    window: int  # samples in a row; a multiple of 4

    def open(self) -> Detection:
        """Return a stream with state of its own, for one call."""


@dataclass(frozen=True)
class Words:
    """A transcript of a turn so far."""

    text: str
    confidence: float = 1.0  # from 0 to 1
    # The model's own embedding of how the audio ends, under the model's name. The end-of-turn
    # predictor uses one that it has weights for.
    ending: tuple[str, Samples] | None = None
    # These are for a streaming recogniser.
    is_behind: bool = False  # it has yet to report on the speech, so that a lack of new words means nothing
    is_over: bool = False  # by its own judgement, the turn has ended
    language: str | None = None  # the code of the one that it has detected


class Recognition(Protocol):
    """The recognition of one turn. It takes 16 kHz audio, and gives the whole text so far."""

    def feed(self, samples: Samples) -> None: ...

    async def partial(self) -> Words:
        """Return the best guess while the caller talks. It may be cancelled."""

    async def flush(self) -> Words:
        """Return the text of all the audio that was fed. More may follow, and it may be cancelled."""

    def close(self) -> None:
        return


class Recogniser(Engine, Protocol):
    """A speech recogniser (STT), which is opened once for each turn."""

    cheap_partials: bool = True  # if not, it is asked for one only over the agent's voice
    # What it is asked for as the speech goes quiet, before a pause is sure. "partial" suits one that answers
    # at once. "flush" suits one whose passes are quick and free: if the quiet lasts, it is the final one.
    in_lulls: Literal["partial", "flush"] | None = None

    def open(self, language: str, expected: Sequence[str] = (), hint: str = "") -> Recognition:
        """Begin to recognise a turn.

        `expected` are single words that may well be the whole turn, and `hint` is text like it. An engine may
        ignore both.
        """

    def open_translation(self, language: str) -> Recognition | None:
        """Begin to translate a turn into English, or return None if the model cannot."""
        return None

    async def identify(self, audio: Samples) -> tuple[str, float] | None:
        """Return the spoken language's code and its probability, or None if the model cannot tell."""
        return None


class TurnDetector(Engine, Protocol):
    """A model that hears whether the caller has finished a turn."""

    async def finished(self, audio: Samples) -> float:
        """Return the chance that the turn which ends with this 16 kHz audio is over."""


@dataclass(frozen=True)
class ToolSpec:
    """A tool as it is described to a model."""

    name: str
    description: str
    parameters: dict[str, Any]  # a JSON schema


@dataclass(frozen=True)
class ToolCall:
    """A model's request to run a tool."""

    name: str
    arguments: str  # JSON, unless the model has made a mistake
    id: str = ""
    opaque: Opaque = field(default_factory=dict, compare=False, repr=False)


Piece = str | ToolCall | None  # None says that a call is being written


@dataclass(frozen=True)
class Thought:
    """One step of a reasoner: the tools to call or, if there are none, the answer in `text`."""

    text: str = ""
    calls: Sequence[ToolCall] = ()
    opaque: Opaque = field(default_factory=dict, compare=False, repr=False)  # if there are no calls


class Chat(Protocol):
    """One call's use of a chat model."""

    def reply(self, messages: Sequence[Message]) -> AsyncGenerator[str]:
        """Stream the reply in pieces of text. Closing the generator stops the model."""

    def act(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> AsyncGenerator[Piece]:
        """Stream the reply as `reply` does, and let the model call tools."""
        return self.reply(messages)

    async def prefill(self, messages: Sequence[Message]) -> None:
        """Prepare for a prompt that will begin with these messages. Do nothing where requests cost money."""
        return

    def close(self) -> None:
        return


@runtime_checkable
class PrefillsWithTools(Protocol):
    """A chat whose model keeps a prompt's tools in its cache too."""

    async def prefill_with_tools(self, messages: Sequence[Entry], tools: Sequence[ToolSpec]) -> None:
        """Prepare for an `act` with these tools, whose prompt will begin with these messages."""


class ChatModel(Engine, Protocol):
    """The language model that writes what the agent says."""

    small: bool = False  # slow by the token, and not to be trusted with tools or with notes in its prompt
    context_tokens: int | None = None  # read for each prompt; None leaves it to `llm_context_tokens`
    sees: bool = False  # a user's message may then have a list of text and `image_url` parts as its content

    def open(self) -> Chat: ...

    @property
    def calls_tools(self) -> bool:
        """Whether it can be given tools now. By default, if it is not small and its chat has `act`."""
        if self.small:
            return False
        with closing(self.open()) as chat:
            return getattr(type(chat), "act", Chat.act) is not Chat.act


def calls_tools(model: ChatModel) -> bool:
    """Return `model.calls_tools`, or the default for an engine that does not subclass the protocol."""
    own: bool | None = getattr(model, "calls_tools", None)
    return bool(vars(ChatModel)["calls_tools"].fget(model)) if own is None else own


def sees(model: ChatModel) -> bool:
    """Return whether a model takes pictures now. An engine need not subclass the protocol."""
    return bool(getattr(model, "sees", False))


class Reasoner(Engine, Protocol):
    """The language model that carries out tasks with tools, a step at a time."""

    small: bool = False  # not to be trusted to own up to a failure

    context_tokens: int = 16_000

    def room(self, system: Entry, tools: Sequence[ToolSpec]) -> int:
        """Return the tokens left for a task's messages, beside the system prompt, tools and answer."""
        return self.context_tokens - tokens_of_message(system) - tokens_of_tools(tools) - ANSWER_TOKENS

    async def ready(self) -> None:
        """Wait until the reasoner can think.

        `start` need not wait for that, and may leave even the fetching of `files` to this method.
        """
        return

    async def think(self, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> Thought:
        """Take one step of a task. The first entry is the system prompt. Cancelling stops the model."""

    async def judge(self, instructions: str, text: str, schema: dict[str, Any]) -> Any:
        """Answer `instructions` about `text`, and return parsed JSON that should fit the schema."""

    async def prefill(self, system: Entry, tools: Sequence[ToolSpec]) -> None:
        """Prepare for tasks with this system prompt and these tools. Do nothing where requests cost money."""
        return


class Router(Engine, Protocol):
    """A classifier that sends each turn to the chat model or to the reasoner, where no other model can."""

    async def needs_tools(self, text: str, instructions: str, tools: Sequence[ToolSpec]) -> bool:
        """Return whether a turn is for the reasoner. The reply waits, so it must take milliseconds."""


class Understanding(Engine, Reader, Protocol):
    """A small encoder that reads a turn beside a description. See `understanding/queries.py`."""

    languages: Sequence[str]  # the codes of those that it reads


class Embedder(Engine, Protocol):
    """A sentence embedder. Its methods block. The documents' indexer makes its own, in another process."""

    def load(self) -> None: ...

    def vector(self, text: str) -> Samples:
        """Return the text's embedding, as a unit vector."""

    def nearest(self, text: str, others: Sequence[str]) -> float:
        """Return the highest cosine similarity between `text` and any of `others`."""
        return max((float(self.vector(text) @ self.vector(other)) for other in others), default=0.0)


@dataclass(frozen=True)
class Speech:
    """A chunk of synthesised audio."""

    samples: Samples
    rate: int
    # When each space-separated word ends, in seconds from the start of the text's audio. Give them in
    # order, no later than the audio that they mark. Without them, words are spread evenly.
    word_ends: Sequence[float] = ()


class Synthesiser(Engine, Protocol):
    """A speech synthesiser (TTS)."""

    def speak(self, text: str, voice: str) -> AsyncGenerator[Speech]:
        """Stream a text's audio, in chunks of any size and rate.

        Text that ends without punctuation is about to be continued.
        """

    def voice_for(self, language: str, preferred: str) -> str:
        """Return `preferred` if it speaks the language, or else an installed voice that does.

        Raise `NoVoice` if there is none.
        """
        return preferred
