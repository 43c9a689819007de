import numpy as np
import pytest

from voice_server.listening.activity import Activity

SIZE, QUIET, HISS, VOICE = 512, 0.0003, 0.01, 0.05


def start_after(levels):
    """The start of speech that follows windows of these levels, in which the detector hears no voice."""
    activity, noise = Activity(), np.random.default_rng(0).normal(0, 1, SIZE).astype(np.float32)
    for level in levels:
        assert not activity.read(level * noise, 0.0)
    return next(change for _ in range(5) if (change := activity.read(VOICE * noise, 1.0)))


@pytest.mark.parametrize(
    ("levels", "windows"),
    [
        ([], 0),
        ([QUIET] * 60, 0),
        ([QUIET] * 60 + [HISS] * 4 + [QUIET] * 2, 4),  # the "s" and the "t" of "stop"
        ([QUIET] * 60 + [HISS] * 4 + [QUIET] * 10, 0),
        ([HISS] * 60, 0),  # the line's own sound
    ],
)
def test_a_start_tells_how_much_sound_the_detector_missed_just_before_it(levels, windows):
    start = start_after(levels)
    assert (start.since, start.lead) == (len(levels) * SIZE, windows * SIZE)
