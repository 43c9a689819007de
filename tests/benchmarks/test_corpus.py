import json
import random

import numpy as np
import pytest
from voice_server.benchmarks.corpus import Corpus

from voice_server.audio.files import write_wav
from voice_server.errors import VoiceServerError
from voice_server.testing import tones

TURN = {"file": "loud.wav", "kind": "turn", "text": "a b", "speech_start_s": 0.3, "speech_end_s": 2.1}


@pytest.fixture
def corpus(tmp_path):
    audio = tones.speak("one two three four five six seven eight", 16000)
    for name, gain in (("loud", 4), ("quiet", 0.1), ("silent", 0)):
        write_wav(tmp_path / f"{name}.wav", gain * audio, 16000)

    def made(*lines, **options):
        text = "\r\n".join(line if isinstance(line, str) else json.dumps(TURN | line) for line in lines)
        (tmp_path / "manifest.jsonl").write_text(f"{text}\r\n\r\n", "utf-8-sig")
        return Corpus(tmp_path, **options)

    return made


def test_a_seed_chooses_among_the_fair_clips_of_a_kind(corpus):
    fair = [{"text": str(number), "pauses": [[0.5, 2.0]]} for number in range(9)]
    lines = [{"pauses": [[0.4, 2.0]]}, {"kind": "sound", "speaker": 7}, *fair]
    for seed in (0, 1):
        chosen = [clip.text for clip in corpus(*lines, seed=seed).clips("turn", 4)]
        assert chosen == [line["text"] for line in random.Random(seed).sample(fair, 4)]
    assert len(corpus(*lines).clips("turn", 99)) == 9
    assert len(corpus({"text": None}, {"text": "[noise]"}, {}, transcribed=True).clips("turn", 9)) == 1


def test_clips_have_one_level_and_the_manifests_times(corpus):
    for clip in corpus({}, {"file": "quiet.wav"}).clips("turn", 2):
        assert (clip.level, clip.start, clip.end) == (pytest.approx(0.05, rel=0.01), 0.3, 2.1)


def test_the_opener_and_joined_turns_have_no_pause(corpus):
    made = corpus({"text": "slow", "pauses": [[1, 1.5]]}, {"speech_end_s": 1.3}, {"file": "quiet.wav"})
    assert made.opener().name == "quiet.wav"
    (long,) = made.joined(1, 2)
    assert (long.text, long.end) == ("a b a b", pytest.approx(1.0 + 0.12 + 1.8, abs=0.001))
    assert np.abs(long.audio[-4000:]).max() > 0
    with pytest.raises(VoiceServerError, match="has 2 turns with text and no pause"):
        made.joined(1, 3)


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("{oops", "line 1: Invalid JSON"),
        ('{"kind": "turn"}', "line 1, file: Field required"),
        ({"speech_end_s": "soon"}, "line 1, speech_end_s"),
        ({"pauses": [[1]]}, "line 1, pauses"),
        ({"speech_end_s": 2100}, r"loud\.wav lasts 2\.40 s"),
        ({"pauses": [[1.2, 1.0]]}, "in order"),
        ({"file": "gone.wav"}, r"gone\.wav"),
        ({"file": "silent.wav"}, "is silent"),
        ({"kind": "sound"}, "no turn clip"),
        ({"speech_end_s": 1}, "needs a turn with text and no pause"),
    ],
)
def test_a_fault_in_the_corpus_is_named(corpus, line, fault):
    with pytest.raises(VoiceServerError, match=fault):
        corpus(line).clips("turn", 1)
        corpus(line).opener()


def test_a_folder_without_a_manifest_is_named(tmp_path):
    with pytest.raises(VoiceServerError, match=r"Cannot read .*manifest\.jsonl"):
        Corpus(tmp_path)
