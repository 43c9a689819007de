"""The longest and the slowest that an audio model's reply may be."""

from voice_server.engines.limits import LONGEST_REPLY
from voice_server.engines.protocols import Speech
from voice_server.speaking.audio_model import Part

LONGEST_SECONDS = 420  # as long as the longest reply of a chat model
LONGEST_TRANSCRIPT = 3 * LONGEST_REPLY
TOO_LONG = "Its reply did not end."
SLOWEST_PACE = 0.25  # of real time; slower audio does not keep putting off a deadline


class ReplyLength:
    """How much of one reply has arrived."""

    def __init__(self) -> None:
        self.seconds, self._characters = 0.0, 0

    @property
    def is_too_great(self) -> bool:
        return self.seconds > LONGEST_SECONDS or self._characters > LONGEST_TRANSCRIPT

    def add(self, part: Part) -> None:
        if isinstance(part, Speech):
            self.seconds += len(part.samples) / part.rate
        elif isinstance(part, str):
            self._characters += len(part) or 1
