"""A fake microphone for Chromium."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from speech import spoken

from voice_server.audio.files import write_wav


def off_the_loop(function, *arguments):
    """Playwright keeps an event loop running in this thread."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def microphone(path, *script):
    """Each item is words, or seconds of silence."""
    parts = [
        off_the_loop(spoken, i, 48000) if isinstance(i, str) else np.zeros(48000 * i, "f") for i in script
    ]
    write_wav(path, np.concatenate(parts), 48000)
    return f"--use-file-for-fake-audio-capture={path}%noloop"
