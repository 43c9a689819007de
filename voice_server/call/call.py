"""A call, as a transport sees it."""

from collections.abc import AsyncIterator, Callable
from typing import Protocol

from voice_server.agent import Agent
from voice_server.audio.bus import QUEUED_FRAMES, Subscription
from voice_server.audio.frames import Samples
from voice_server.call.inputs import Input
from voice_server.call_info import CallInfo
from voice_server.conversation.active_agent import ClientOptions
from voice_server.journal.events import Event

LOST = "lost"  # the reason for which a caller is away while nothing comes from them


class Signalling(Protocol):
    """What only a phone line can do. A failure is a `CallError`."""

    async def send_keys(self, keys: str) -> None: ...
    async def transfer(self, destination: str) -> None: ...


class LineAccess(Protocol):
    """What a transport may set of how the caller's audio is taken."""

    def wait_in_mid_speech(self, seconds: float) -> None:
        """Set how long audio that stops in mid-speech is waited for, before it counts as silence."""


class ClientAccess(Protocol):
    """What the OpenAI protocols need of a call besides: their clients configure it, and send it clips."""

    @property
    def agent(self) -> Agent: ...

    @property
    def prompt_tokens(self) -> int:
        """The most that the fast model's prompt may take."""

    @property
    def can_reword(self) -> bool:
        """Whether the fast model can be trusted to say a note in its own words."""

    def configure(self, options: ClientOptions) -> None: ...

    def ends_in_apology(self, text: str) -> bool: ...

    async def transcribe(self, clip: Samples) -> str: ...

    async def discard_turn(self) -> None:
        """Forget whatever has been made of the audio since the last turn ended."""


class Call(Protocol):
    """One conversation between a caller and an agent, whatever carries it.

    A transport gives it the caller's audio and inputs, and takes the agent's audio and the call's events.
    It holds no turn logic itself. A call is not its connection: one may drop, and another attach.
    """

    @property
    def id(self) -> str: ...

    @property
    def info(self) -> CallInfo: ...

    @property
    def ended(self) -> bool: ...

    @property
    def client(self) -> ClientAccess: ...

    @property
    def line(self) -> LineAccess: ...

    def now(self) -> float:
        """Return the seconds since the call began."""

    def connect(
        self,
        codec_ms: float = 0.0,
        signalling: Signalling | None = None,
        clear_buffer: Callable[[], None] | None = None,
    ) -> None:
        """Say that audio can flow. Until then nothing is played, so that no greeting is lost.

        Args:
            codec_ms: How long coding holds sound back, in and out together.
            signalling: Given by a phone line.
            clear_buffer: Given by a transport that buffers the agent's audio, to throw that away. It must
                then send `ConfirmPlayed` for the marks of the frames that it plays.
        """

    def push_audio(self, samples: Samples) -> None:
        """Take the caller's audio, at 16 kHz, as it is spoken. After a stall, a backlog may come at once."""

    def audio_out(self, frames: int = QUEUED_FRAMES) -> Subscription:
        """Return a queue that gets the agent's audio in 20 ms frames, and keeps the newest `frames`."""

    def send(self, message: Input) -> None:
        """Apply an input. Unless a subscriber sends it, all that it leads to at once is done on return."""

    def subscribe(self, listener: Callable[[Event], None]) -> None:
        """Call `listener` with each later event, in order. It must not block."""

    def follow(self) -> AsyncIterator[Event]:
        """Yield every event from the call's start to its end, for a reader that keeps its own pace."""

    async def wait_for_end(self, at_most: float | None = None) -> None: ...
