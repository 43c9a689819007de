"""What words over the agent are taken for, given how sure the recogniser and the detector are."""

import pytest

from voice_server.engines.protocols import Words
from voice_server.languages import language_of
from voice_server.listening.activity import TurnSound
from voice_server.listening.interruptions import Backdrop, intent_of


@pytest.mark.parametrize(
    ("text", "confidence", "intent"),
    [
        ("here", 0.22, "no words"),  # as Whisper reads a sneeze
        ("Help", 0.5, "turn"),
        ("Stop", 0.22, "turn"),
        ("the other one", 0.22, "turn"),
    ],
)
def test_a_lone_unsure_word_in_a_voice_like_sound_is_no_turn_unless_it_objects(text, confidence, intent):
    sound = TurnSound(0.0)
    sound.peak_chance, sound.voiced_seconds = 0.94, 0.35
    assert intent_of(Words(text, confidence), sound, Backdrop(talking=True), language_of("en")) == intent
