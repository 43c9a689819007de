"""When a likeness between the two sides of a line is taken for an echo."""

import numpy as np
import pytest

from voice_server.listening.echo_path import EchoPath

DELAY = 3200
FAINT, LOUD = 0.23, 2.0  # against the line's own sound


def listen(path, gain, seconds, seed):
    random = np.random.default_rng(seed)
    voice, own = random.normal(0, 0.1, (2, 4000 * seconds)).astype("f")
    caught = np.repeat(own + gain * np.roll(voice, DELAY // 4), 4)
    for pair in zip(caught.reshape(-1, 320), np.repeat(voice, 6).reshape(-1, 480), strict=True):
        path.add(*pair)


def test_a_faint_likeness_is_enough_to_follow_an_echo_that_has_been_found():
    listen(path := EchoPath(), LOUD, 1, 0)
    listen(path, FAINT, 8, 1)
    assert (path.delay, path.is_clean) == (DELAY, False)


@pytest.mark.parametrize(("gain", "delay"), [(FAINT, None), (LOUD, DELAY)])
def test_a_line_that_has_proved_clean_needs_a_plain_echo_before_the_caller_is_cancelled(gain, delay):
    listen(path := EchoPath(), 0, 2, 0)
    assert path.is_clean
    listen(path, gain, 8, 1)
    assert path.delay == delay
