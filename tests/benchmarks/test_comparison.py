import asyncio
import os
from dataclasses import replace

import numpy as np
import pytest
from endpoints import api_of
from servers import fake_engines, fake_server
from speech import unstarted

from benchmarks.comparison import load
from benchmarks.comparison.capacity import MOST_CALLS, most_served
from benchmarks.comparison.load import Load, late_share, measure_load
from benchmarks.comparison.measuring import default_limit
from benchmarks.comparison.processor import divided_cores, pinned
from benchmarks.comparison.rows import ROWS
from benchmarks.comparison.scripted_recogniser import Transcription, Utterances
from benchmarks.comparison.stand_ins import stand_ins
from benchmarks.comparison.table import table, trial_figures
from benchmarks.comparison.word_times import timed_words
from benchmarks.latency.calls import Plan, run_scenario
from benchmarks.latency.clips import Clip, Speech
from benchmarks.latency.streaming_handler import StreamingHandler
from voice_server.audio.frames import to_pcm16
from voice_server.errors import VoiceServerError
from voice_server.testing import tones

RATE = 24000
SOUND = tones.speak("la la la la", RATE)
PAUSED = Clip(
    "paused",
    np.concatenate([SOUND, 0 * SOUND, SOUND]),
    0,
    3.6,
    "My red card, [cough] it is lost.",
    ((1.2, 2.4),),
)


def results(utterances, audio, *, opened=0.0, finalize_at=()):
    """Stream `audio` in 20 ms pieces from the time `opened`, and return each result that has words."""
    transcription, found = Transcription(utterances, RATE), []
    for count, piece in enumerate(to_pcm16(audio).reshape(-1, 480), 1):
        found.append(transcription.feed(piece.tobytes(), now := round(opened + count / 50, 2)))
        found.append(transcription.finalize() if now in finalize_at else None)
    return [result for result in found if result and words_of(result)]


def words_of(result):
    return result["channel"]["alternatives"][0]["transcript"]


def saying(clip, *starts):
    utterances = Utterances()
    for start in starts:
        utterances.add(clip, start)
    return utterances


def test_words_fill_the_voiced_stretches_and_none_spans_a_pause():
    words = timed_words(PAUSED, 10)
    assert [word.text for word in words] == ["my", "red", "card", "it", "is", "lost"]
    assert [words[0].start, words[2].end, words[3].start, words[5].end] == pytest.approx(
        [10, 11.2, 12.4, 13.6]
    )


def test_the_recogniser_gives_only_what_has_been_said_and_each_word_once():
    found = results(saying(PAUSED, 0), np.pad(PAUSED.audio, (0, 3 * RATE)), finalize_at=(1.4, 3.8, 4.0))
    assert [(words_of(result), result["is_final"]) for result in found] == [
        ("my red", False),
        ("my red card", True),
        ("it is", False),
        ("it is lost", True),
    ]


@pytest.mark.parametrize("finalize_at", [(), (1.4,)])
def test_a_pause_gets_the_same_results_as_the_end_of_a_turn(finalize_at):
    ended = Clip("ended", SOUND, 0, 1.2, "My red card.")
    until_it_goes_on = PAUSED.audio[: 2 * len(SOUND)]
    in_a_pause, at_the_end = (
        results(saying(clip, 0), until_it_goes_on, finalize_at=finalize_at) for clip in (PAUSED, ended)
    )
    assert in_a_pause == at_the_end and in_a_pause[-1]["is_final"]


def test_a_stream_gets_only_the_words_of_its_own_audio():
    assert results(saying(PAUSED, 0), 0 * PAUSED.audio, finalize_at=(3.6,)) == []
    late = results(saying(PAUSED, 0), PAUSED.audio[2 * RATE :], opened=2, finalize_at=(3.6,))
    assert words_of(late[-1]) == "it is lost"
    among_others = results(saying(PAUSED, 0, 1, 2), PAUSED.audio, opened=1, finalize_at=(2.4,))
    assert [words_of(result) for result in among_others[:2]] == ["my red", "my red card"]


def test_an_agent_that_leaves_the_pauses_out_gets_every_word():
    transcription = Transcription(saying(PAUSED, 0), RATE)
    for start in (0, 2.4):
        for count, piece in enumerate(to_pcm16(SOUND).reshape(-1, 480), 1):
            transcription.feed(piece.tobytes(), start + count / 50)
    assert words_of(transcription.finalize()) == "my red card it is lost"


@pytest.mark.parametrize("limit", [0, 1, 5, 8, 37, 10**4])
def test_the_search_ends_just_under_the_limit(limit):
    tried = []

    def measure(calls):
        tried.append(calls)
        return Load(calls, 0.001 * (calls > limit), 1, 700, 0)

    best, most = most_served(measure), min(limit, MOST_CALLS)
    assert 0.88 * most <= (best.calls if best else 0) <= most and len(tried) <= 8


def test_a_load_is_not_served_by_late_or_missing_frames_or_by_silence():
    steady = list(np.arange(1000) / 50)
    assert late_share(steady, 20) == 0
    assert late_share([at + 0.05 * (at > 10) for at in steady], 20) == pytest.approx(0.001)
    assert late_share(steady[::2], 20) == pytest.approx(0.5, abs=0.01)
    good = Load(8, 0, 1, 700, 0.1)
    assert good.is_served and not replace(good, answered=0.5).is_served
    assert not replace(good, error="503").is_served


def test_the_table_has_ratios_of_the_times_that_were_measured():
    (pair,) = ROWS["hosted"]
    ours = trial_figures([{"gap_ms": gap, "unanswered": gap is None} for gap in (400.0, 600.0, None, None)])
    theirs = trial_figures([{"gap_ms": 2000.0, "unanswered": False}])

    def cells(measured):
        rows = [[cell.strip() for cell in line.split("|")] for line in table([pair], measured).splitlines()]
        return {row[2]: row[3:6] for row in rows}

    both = cells({pair.ours: ours, pair.against: theirs})
    assert (both["gap p50, ms"], both["unanswered, %"]) == (["500", "2,000", "0.25"], ["50", "0", ""])
    assert cells({pair.ours: ours})["gap p50, ms"] == ["500", "", ""]


def test_the_default_limit_is_read_from_the_server():
    bodies = [b'{"status": "ready"}', b'{"status": "ready", "calls": 0, "limit": 3}']

    class Ready(StreamingHandler):
        def do_GET(self):
            self.stream("application/json", [bodies.pop() if self.path == "/readyz" else b"{}"], 0, 0)

    with api_of(Ready) as url:
        assert default_limit(f"{url}/calls") == 3
        with pytest.raises(VoiceServerError, match="gave no call limit"):
            default_limit(f"{url}/calls")


@pytest.mark.skipif(not divided_cores()[0], reason="the cores cannot be divided here")
def test_pinning_ends_with_its_block():
    server, callers = divided_cores()
    with pinned(server):
        assert os.sched_getaffinity(0) == set(server)
    assert os.sched_getaffinity(0) == {*server, *callers}


@pytest.mark.alone
def test_our_own_clients_hold_calls_on_the_stand_ins(monkeypatch):
    monkeypatch.setattr(load, "SETTLING_SECONDS", 0)
    monkeypatch.setattr(load, "MEASURED_SECONDS", 7)
    monkeypatch.setattr(load, "LONGEST_GAP_SECONDS", 7)

    def clip(text):
        return Clip.of(text, tones.speak(text, RATE), text)

    async def scenario(models):
        engines = fake_engines(
            recogniser=unstarted("recogniser", "deepgram", recogniser_url=models.recogniser_url),
            chat_model=unstarted("chat_model", "openai", llm_url=models.chat_url),
            synthesiser=unstarted(
                "synthesiser", "openai", synthesiser_url=models.synthesiser_url, synthesiser_model="any"
            ),
        )
        turns = [clip("is it open today"), clip("thank you very much")]
        speech, done = Speech({"turn": turns}, {}, turns[0], turns[0], []), []
        async with fake_server(engines=engines) as http:
            url = str(http.base_url.join("/calls"))
            await run_scenario(Plan("turns", 2, turns_per_call=2), models.target(url), speech, done.append)
            history = [message["content"] for message in models.chat.messages if message["role"] == "user"]
            return done, history, await measure_load(url, os.getpid(), 1, turns[0], models)

    with stand_ins() as models:
        done, history, measured = asyncio.run(scenario(models))
    assert history == ["is it open today", "thank you very much"]
    assert [(trial["words"], trial["word_errors"], trial["requests"] > 0) for trial in done] == [
        (4, 0, True)
    ] * 2
    assert (measured.answered, measured.error) == (1, "") and measured.late < 1 and measured.cores_a_call > 0
