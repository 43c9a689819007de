"""Reads audio files of any format, and writes WAV files."""

import wave
from pathlib import Path

import av
import numpy as np

from voice_server.audio.convert import Converter
from voice_server.audio.frames import Samples, to_pcm16
from voice_server.errors import VoiceServerError

LONGEST_SECONDS = 600


def read_audio(path: Path, rate: int) -> Samples:
    """Return a file's audio as mono at `rate`. FFmpeg detects the format from the content."""
    converter, pieces, length = Converter(rate), [], 0
    try:
        # A file may be a playlist: with no protocol allowed, it cannot make FFmpeg open anything else.
        with path.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
            if not container.streams.audio:
                raise VoiceServerError(f"{path} has no audio in it.")
            for frame in container.decode(container.streams.audio[0]):
                pieces.append(converter.convert_frame(frame))
                if (length := length + len(pieces[-1])) > LONGEST_SECONDS * rate:
                    raise VoiceServerError(f"{path} is longer than {LONGEST_SECONDS // 60} minutes.")
    except av.FFmpegError as error:
        raise VoiceServerError(f"{path} is not an audio file that can be read: {error.strerror}.") from None
    except OSError as error:
        raise VoiceServerError(f"Cannot read {path}: {error.strerror}.") from None
    if not length:
        raise VoiceServerError(f"{path} has no audio in it.")
    return np.concatenate([*pieces, converter.flush()])


def write_wav(path: Path, samples: Samples, rate: int) -> None:
    try:
        with path.open("wb") as file, wave.open(file, "wb") as wav:
            wav.setparams((1, 2, rate, 0, "NONE", ""))
            wav.writeframes(to_pcm16(samples).tobytes())
    except OSError as error:
        raise VoiceServerError(f"Cannot write {path}: {error.strerror}.") from None
