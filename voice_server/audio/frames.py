"""The format of audio inside a call: mono float32, at one fixed rate in each direction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]

CALLER_RATE = 16_000
AGENT_RATE = 24_000
FRAME_SECONDS = 0.02


@dataclass(frozen=True, slots=True)
class Frame:
    """A short piece of audio, with its time on the call's clock."""

    samples: Samples
    at: float  # the first sample's time on the call's clock
    late: float = 0.0  # how long after its last sample's time it arrived
    off_the_record: bool = False
    reply: int | None = None  # whose audio it holds
    mark: int | None = None  # the position in that reply, if a word ends here or the audio does
    is_background: bool = False  # it holds only the thinking sound
    is_delayed: bool = False  # the caller's audio after it is overdue. It may then be empty


def silence(samples: int) -> Samples:
    return np.zeros(samples, np.float32)


def to_pcm16(samples: Samples) -> NDArray[np.int16]:
    return (np.minimum(np.maximum(samples, -1), 1) * 32767).astype(np.int16)
