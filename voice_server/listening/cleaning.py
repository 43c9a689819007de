"""Takes the agent's own voice, and noise if asked, out of the caller's audio."""

import numpy as np
from pywebrtc_audio import EchoCanceller, NoiseSuppressor

from voice_server.audio.convert import Converter
from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, Frame, Samples, silence
from voice_server.listening.echo_path import LONGEST_DELAY, EchoPath

BLOCK = CALLER_RATE // 100  # the library takes 10 ms at a time
SLACK = round(0.08 * AGENT_RATE)  # of the two clocks against each other, before they are lined up again
TAIL = LONGEST_DELAY + CALLER_RATE // 4


class Cleaner:
    """Echo cancellation and noise suppression for one call."""

    def __init__(self, *, cancel_echo: bool, suppress_noise: bool) -> None:
        self._canceller = EchoCanceller(CALLER_RATE) if cancel_echo else None
        self._suppressor = NoiseSuppressor(CALLER_RATE, level=1) if suppress_noise else None
        self._path = EchoPath()
        self._converter = Converter(CALLER_RATE)
        self._unread = self._played = silence(0)
        self._played_end = 0.0  # on the call's clock
        self._since_voice, self._converted = TAIL, silence(BLOCK // 4)  # more than the converter holds back

    @property
    def has_no_echo(self) -> bool:
        """Whether the agent's voice has been looked for in the caller's audio, and has never been found."""
        return self._path.is_clean and self._path.delay is None

    def note_played(self, frame: Frame) -> None:
        if self._canceller:
            self._played = np.concatenate([self._played, frame.samples])[-2 * AGENT_RATE :]
            self._played_end = frame.at + len(frame.samples) / AGENT_RATE

    def clean(self, frame: Frame) -> Samples:
        """Return the cleaned samples. Up to 10 ms of them may wait for the next frame."""
        audio = np.concatenate([self._unread, frame.samples])
        whole = len(audio) // BLOCK * BLOCK
        audio, self._unread = audio[:whole], audio[whole:]
        if whole and self._canceller:
            audio = self._cancel(
                self._canceller, audio, self._reference(frame.at, whole * AGENT_RATE // CALLER_RATE)
            )
        return self._suppressor.process(audio) if whole and self._suppressor else audio

    def _reference(self, at: float, count: int) -> Samples:
        """Return what was played while these samples were caught, unbroken so that the delay is steady."""
        backlog = max(round((self._played_end - at) * AGENT_RATE), 0) + AGENT_RATE // 50
        if abs(len(self._played) - backlog) > SLACK or len(self._played) < count:
            backlog = max(backlog, count)
            self._played = np.concatenate([silence(backlog), self._played])[-backlog:]
        reference, self._played = self._played[:count], self._played[count:]
        return reference

    def _cancel(self, canceller: EchoCanceller, audio: Samples, reference: Samples) -> Samples:
        self._since_voice = 0 if reference.max() > 0.002 else self._since_voice + len(audio)
        # The canceller is costly and dents a real voice, so it is left out when there is nothing to cancel.
        if self._since_voice >= TAIL:
            return audio
        self._path.add(audio, reference)
        if self._path.is_clean:
            return audio
        if self._path.delay is not None:
            canceller.stream_delay_ms = self._path.delay * 1000 // CALLER_RATE
        converted = np.concatenate([self._converted, self._converter.convert(reference, AGENT_RATE)])
        reference, self._converted = converted[: len(audio)], converted[len(audio) :]
        return canceller.process(audio, reference)
