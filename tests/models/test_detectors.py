import asyncio
import sys
from pathlib import Path

import numpy as np
import pytest
from speech import engine, room, spoken, unstarted

from voice_server.testing import run

SMART_TURN = Path(sys.prefix) / "test-data" / "smart-turn.onnx"
both_detectors = pytest.mark.parametrize("name", ["silero", "webrtc"])


def windows_of(detector, audio):
    return audio[: len(audio) // detector.window * detector.window].reshape(-1, detector.window)


@both_detectors
def test_speech_is_found_even_after_ten_minutes_of_noise(name):
    detector, speech = engine("detector", name), spoken("Is anybody there at all?")
    stream = detector.open()
    assert np.mean(run(stream.score(windows_of(detector, room(600, 0.001))))) < 0.05
    assert np.mean(run(stream.score(windows_of(detector, speech)))) > 0.7


@both_detectors
def test_interleaved_calls_score_as_each_does_alone(name):
    detector = engine("detector", name)
    audio = [
        windows_of(detector, spoken(text))[:30] for text in ("Is anybody there at all?", "Thank you so much.")
    ]

    async def interleaved():
        streams = [detector.open(), detector.open()]
        return [[(await streams[k].score(audio[k][[n]]))[0] for k in (0, 1)] for n in range(30)]

    alone = [run(detector.open().score(windows)) for windows in audio]
    assert np.array_equal(np.transpose(run(interleaved())), alone)


def test_many_calls_share_a_pass_and_score_as_each_does_alone(monkeypatch):
    detector, passes = engine("detector", "silero"), []
    speech = windows_of(detector, spoken("Is anybody there at all, or have you all gone home?"))
    audio = [speech[start : start + 20] for start in range(0, 30, 5)]
    alone = [run(detector.open().score(windows)) for windows in audio]
    score = detector._session.run
    monkeypatch.setattr(detector._session, "run", lambda *given: passes.append(1) or score(*given))
    monkeypatch.setattr(detector._load, "_calls", len(audio))

    async def one_call(windows):
        stream = detector.open()
        return [(await stream.score(window[None]))[0] for window in windows]

    async def together():
        leaving = asyncio.create_task(one_call(audio[0]))
        asyncio.get_running_loop().call_later(0.03, leaving.cancel)
        return await asyncio.gather(*map(one_call, audio))

    assert np.allclose(run(together()), alone, atol=1e-4)
    assert len(passes) == 20


def test_speech_after_a_long_silence_is_found_as_soon_as_after_a_short_one():
    detector, speech = engine("detector", "silero"), spoken("Stop, please.")
    onsets = []
    for windows in (10, 100):
        audio = np.concatenate([room(windows * 0.032), speech])
        chances = run(detector.open().score(windows_of(detector, audio)))
        onsets.append(np.argmax(np.array(chances) > 0.4) - windows)
    assert 0 <= onsets[1] <= onsets[0] + 1


def test_smart_turn_tells_a_finished_question_from_a_broken_off_one():
    if not SMART_TURN.exists():
        pytest.skip("Smart Turn's weights are missing: run `make test-data`")
    detector = unstarted("turn detector", "smart-turn", turn_detector_model=SMART_TURN)
    asyncio.run(detector.start())
    for text in ("I would like to book a table for dinner.", "What is the capital of France?"):
        whole = spoken(text)
        ends = [np.concatenate([audio, room(0.1)]) for audio in (whole, whole[: len(whole) * 45 // 100])]
        finished, broken_off = (asyncio.run(detector.finished(audio)) for audio in ends)
        assert finished > 0.5 > broken_off
