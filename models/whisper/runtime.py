"""What runs Whisper's network. Everything here blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from voice_server.audio.frames import Samples


@dataclass(frozen=True)
class Decoded:
    tokens: list[int]  # with timestamps
    mean_log_probability: float
    no_speech: float


class Runtime(Protocol):
    mels: int
    multilingual: bool

    def encode(self, features: Samples) -> tuple[Any, Samples | None]:
        """What `decode` needs, and the states as (time, depth) if they are in main memory."""

    def decode(
        self, audio: Any, prompt: list[int], limit: int, draft: list[int], enough: Callable[[list[int]], bool]
    ) -> Decoded:
        """Greedy. A runtime may save time with a `draft` of the result, and by stopping at `enough`."""

    def identify(self, audio: Any) -> tuple[str, float]:
        """The likeliest language, and its probability."""

    def align(self, audio: Any, task: list[int], tokens: list[int], steps: int) -> list[int]:
        """The encoder's step at which each token begins."""
