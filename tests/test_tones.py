import numpy as np
import pytest

from voice_server.testing import tones

RATE = 24_000


@pytest.mark.parametrize("at", np.arange(0.01, 0.6, 0.017))
def test_a_dropout_neither_loses_a_word_nor_doubles_it(at):
    audio = np.insert(tones.speak("no no thanks", RATE), round(at * RATE), np.zeros(RATE // 5))
    assert tones.read(audio, RATE) == "no no thanks"


def test_a_word_that_is_begun_again_is_heard_twice():
    word = tones.speak("six", RATE)
    begun = np.pad(word[: round(0.11 * RATE)], (0, RATE // 5))
    assert tones.read(np.concatenate([begun, word]), RATE) == "six six"
