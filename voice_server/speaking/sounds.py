"""Reads the sound files that an agent plays, and keeps the last few decoded."""

import asyncio
import threading
from collections import OrderedDict
from pathlib import Path

import numpy as np

from voice_server.audio.files import read_audio
from voice_server.audio.frames import AGENT_RATE, Samples
from voice_server.errors import VoiceServerError

MOST_FILES, MOST_BYTES = 64, 64 * 2**20  # about eleven minutes in all

_kept: OrderedDict[Path, tuple[tuple[int, ...], Samples]] = OrderedDict()
_lock = threading.Lock()


async def read_sound(path: Path) -> Samples:
    """Return a file's audio at `AGENT_RATE`, or raise `VoiceServerError`. It is shared, and read-only."""
    return await asyncio.to_thread(_read, path)


def _read(path: Path) -> Samples:
    try:
        status = path.stat()
    except OSError as error:
        raise VoiceServerError(f"Cannot read {path}: {error.strerror}.") from None
    if not path.is_file():  # opening a pipe would hold the thread for ever
        raise VoiceServerError(f"Cannot read {path}: it is not a file.")
    version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    with _lock:
        if (kept := _kept.get(path)) and kept[0] == version:
            _kept.move_to_end(path)
            return kept[1]
    samples = np.nan_to_num(read_audio(path, AGENT_RATE), copy=False).clip(-1, 1)  # a file may hold any float
    samples.flags.writeable = False
    with _lock:
        _kept[path] = version, samples
        _kept.move_to_end(path)
        while len(_kept) > MOST_FILES or sum(each.nbytes for _, each in _kept.values()) > MOST_BYTES:
            _kept.popitem(last=False)
    return samples
