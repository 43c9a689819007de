"""A stand-in for a hosted synthesiser: OpenAI's speech route, with a voice-like sound as long as the text."""

from contextlib import AbstractContextManager
from itertools import cycle, islice
from typing import Any

import numpy as np

from voice_server.audio.frames import to_pcm16

from ..latency.servers import endpoint
from ..latency.streaming_handler import StreamingHandler
from ..operations.instant_server import babble

FIRST_AUDIO_SECONDS = 0.15
TIMES_REAL_TIME = 5
PIECE_SECONDS = 0.2
CHARACTER_SECONDS = 0.06
PIECES = [piece.tobytes() for piece in np.split(to_pcm16(babble(50 * PIECE_SECONDS)), 50)]


def scripted_synthesiser(port: int) -> AbstractContextManager[str]:
    """Serve the synthesiser on loopback within the block, and yield its base URL."""
    return endpoint("the scripted synthesiser", port, _SpeechHandler)


class _SpeechHandler(StreamingHandler):
    def answer(self, request: dict[str, Any], arrived: float) -> None:
        if request.get("response_format") != "pcm":
            raise ValueError("response_format must be pcm")
        count = max(round(len(request["input"]) * CHARACTER_SECONDS / PIECE_SECONDS), 1)
        pieces = islice(cycle(PIECES), count)
        self.stream("audio/pcm", pieces, arrived + FIRST_AUDIO_SECONDS, PIECE_SECONDS / TIMES_REAL_TIME)
