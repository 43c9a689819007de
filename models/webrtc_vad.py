"""WebRTC's speech detector: no model file, almost no CPU, and easier to fool with noise than Silero."""

from collections.abc import Sequence

import webrtcvad

from voice_server.audio.frames import CALLER_RATE, Samples, to_pcm16
from voice_server.engines.protocols import Detection, Detector
from voice_server.engines.scheduler import Scheduler
from voice_server.settings import Settings


class WebRtcVad(Detector):
    """A voice activity detector whose scores are 0 or 1."""

    window = 480

    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        self._aggressiveness = int(settings.engine_options.get("webrtc", {}).get("aggressiveness", 2))

    async def start(self) -> None:
        self.open()

    def open(self) -> Detection:
        return _Stream(self._aggressiveness)


class _Stream:
    def __init__(self, aggressiveness: int) -> None:
        self._vad = webrtcvad.Vad(aggressiveness)

    async def score(self, windows: Samples) -> Sequence[float]:
        # Microseconds a window: less than it would cost to hand it to a thread.
        return [float(self._vad.is_speech(to_pcm16(window).tobytes(), CALLER_RATE)) for window in windows]
