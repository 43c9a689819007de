from itertools import pairwise

import numpy as np
import pytest

from voice_server.engines.protocols import Words
from voice_server.listening.activity import TurnSound
from voice_server.listening.end_of_turn import features
from voice_server.listening.end_of_turn.prosody import USUAL_SHIFT, pitch_shift
from voice_server.testing import tones

CURVES = [fit["curve"] for fit in features.FITTED["variants"].values()]


@pytest.mark.parametrize(
    ("asked", "whole", "broken_off"),
    [
        ("How can I help?", "I'd like to move my appointment.", "I'd like to move."),
        ("How can I help?", "My boiler has stopped working.", "My boiler has."),
        ("", "Could you tell me when the next ferry leaves?", "Could you tell me when?"),
        ("Where are you going?", "I'm going to Leeds.", "I'm going to."),
        ("Anything else?", "No, that's all, thanks.", "No, I was just."),
        ("What is your date of birth?", "The third of May 1984.", "The third of."),
    ],
)
def test_the_text_model_tells_a_broken_off_sentence_whatever_its_punctuation(asked, whole, broken_off):
    assert features.text_score(asked, broken_off) > features.text_score(asked, whole) + 1


def test_the_agents_question_makes_a_short_answer_more_likely_whole():
    middle = CURVES[0][0]
    asked, told = (
        features.doubt("Boston.", middle, CURVES[0], [], said) for said in ("Which city?", "Hello.")
    )
    assert asked < told - 0.3


@pytest.mark.parametrize("text", ["", "…", "你好", "word " * 5000, "\x00"])
def test_any_text_has_a_score(text):
    assert np.isfinite(features.text_score(text, text))


@pytest.mark.parametrize("curve", CURVES)
def test_the_doubt_rises_smoothly_with_the_odds(curve):
    doubts = [features.doubt("Some words.", odds, curve, []) for odds in np.arange(-8, 8, 0.02)]
    assert all(0 <= after - before < 0.06 for before, after in pairwise(doubts))
    assert (doubts[0], doubts[-1]) == pytest.approx((0, features.BROKEN_OFF), abs=0.01)


def test_half_a_number_that_was_asked_for_waits_longer_than_one_that_was_not():
    asked, unasked = (
        features.doubt("It's 415.", -8, CURVES[0], [], said) for said in ("What is your number?", "Hello.")
    )
    assert asked > unasked >= 1


@pytest.mark.parametrize(
    ("text", "question_mark"),
    [(text, None) for text in ("where is my e-mail", "it’s 3.50", "can I pay", "मेरा नाम")]
    + [("أين؟", 1), ("好。", 0), ("Where is it", 0), ("it is here.", 0), ("where is it?", 1)],
)
@pytest.mark.parametrize("language", ["en", "de"])
@pytest.mark.parametrize("detected", [None, 0.5])
def test_a_missing_question_mark_counts_only_in_punctuated_text(text, question_mark, language, detected):
    found = features.features(Words(text), TurnSound(0), detected, language=language)
    assert found.get("question_mark") == question_mark
    assert features.FITTED["variants"][features.variant(found)]["weights"].keys() == found.keys()


def voice(hertz, seconds):
    time = np.arange(round(seconds * 16000)) / 16000
    return sum(0.1 / n * np.sin(2 * np.pi * n * hertz * time) for n in range(1, 12)).astype(np.float32)


@pytest.mark.parametrize(("last", "shift"), [(160, 0), (135, 0.6), (240, 1)])
def test_a_voice_that_falls_or_rises_at_the_end_has_a_pitch_shift(last, shift):
    assert pitch_shift(np.concatenate([voice(160, 1), voice(last, 0.25)])) == pytest.approx(shift, abs=0.05)


def test_a_simulated_turn_ends_alike_whichever_tones_its_words_were_given():
    noise = np.random.default_rng(0).normal(0, 0.002, 3 * 4800).astype(np.float32)
    turns = (tones.speak(f"a{n} b{n} c{n}", 16000) for n in range(tones.PITCHES // 3))
    assert {pitch_shift(turn + noise) for turn in turns} == {USUAL_SHIFT}
