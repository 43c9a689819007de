"""The measured limit on calls, on the virtual clock."""

import asyncio
from contextlib import ExitStack
from dataclasses import dataclass

import pytest
from servers import an_offer, fake_engines, fake_server, in_real_time

from voice_server.engines.fallback import ChatModelPair
from voice_server.engines.load import OF_SECONDS, OVERLOADED_SECONDS, LoadMonitor
from voice_server.engines.timing import exchange_seconds
from voice_server.server import call_limit
from voice_server.server.call_limit import FEWEST_CALLS, CallLimit, calls_within_bound
from voice_server.server.frame_cost import frame_share
from voice_server.settings import Settings
from voice_server.testing import FakeChatModel, FakeRecogniser, FakeSynthesiser
from voice_server.testing.clock import run

AUDIO_SHARE = 0.02


@pytest.fixture(autouse=True)
def measured(monkeypatch):
    monkeypatch.delenv("VOICE_SERVER_MAX_CALLS")
    monkeypatch.setattr(call_limit, "frame_share", lambda: AUDIO_SHARE)


def local(engine, **attributes):
    vars(engine).update(runs_locally=True, **attributes)
    return engine


def limit_with(**engines):
    async def measure():
        return (await CallLimit.of(fake_engines(**engines), Settings(threads=2))).calls

    return run(measure())


def live(load, count):
    calls = ExitStack()
    for _ in range(count):
        calls.enter_context(load.of_a_call())
    return calls


async def keep_waiting(load, seconds, *, each=1.0):
    for _ in range(seconds):
        load.note_wait(each, for_audio=False)
        await asyncio.sleep(1)


def test_the_other_calls_may_keep_the_cores_busy_for_half_of_the_time():
    exchange = call_limit.EXCHANGE_SECONDS
    assert [calls_within_bound(share * exchange, 1e-6, 2) for share in (0.09, 0.2, 0.4, 0.6)] == [6, 3, 2, 1]


def test_with_no_local_model_the_event_loop_sets_the_limit_however_many_cores_there_are():
    assert calls_within_bound(0, AUDIO_SHARE, 64) == int(call_limit.LOOP_SHARE / AUDIO_SHARE)
    assert frame_share() > 0


def test_an_engine_that_does_not_say_it_is_local_is_never_called():
    engines = fake_engines(chat_model=ChatModelPair(FakeChatModel(), local(FakeChatModel()), 5))
    assert limit_with(**vars(engines)) >= 24
    assert not (engines.recogniser.audio or engines.synthesiser.texts)
    assert not (engines.chat_model.first.prompts or engines.chat_model.second.prompts)


def test_each_local_engine_is_timed_and_a_busy_moment_does_not_count():
    @dataclass
    class BusyAtFirst(FakeSynthesiser):
        def speak(self, text, voice):
            self.delay = 0.2 if self.texts else 3
            return super().speak(text, voice)

    engines = fake_engines(
        synthesiser=local(BusyAtFirst()),
        recogniser=local(FakeRecogniser(delay=0.1)),
        chat_model=local(FakeChatModel(delay=0.3, token_delay=0)),
    )
    # The fake says the sentence in 3.6 s, which is two partial passes and the last.
    assert run(exchange_seconds(engines, "voice")) == pytest.approx(0.2 + 3 * 0.1 + 0.3)
    assert len({prompt[0]["content"] for prompt in engines.chat_model.prompts}) == 2


def test_slower_engines_get_fewer_calls_and_never_under_two():
    limits = [limit_with(recogniser=local(FakeRecogniser(delay))) for delay in (0.1, 0.3, 5)]
    assert limits[0] > limits[1] > limits[2] == FEWEST_CALLS


def test_the_limit_keeps_within_the_chat_models_prompt_caches():
    assert limit_with(chat_model=local(FakeChatModel(delay=0), prompt_caches=3)) == 3


def test_an_engine_that_fails_while_it_is_timed_stops_no_start(caplog):
    assert limit_with(recogniser=local(FakeRecogniser(failures=[OSError("No memory.")]))) == FEWEST_CALLS
    assert "No memory." in caplog.text


def test_max_calls_is_exact_whatever_the_engines_and_the_load():
    async def scenario():
        engines = fake_engines(recogniser=local(FakeRecogniser(delay=5)))
        limit = await CallLimit.of(engines, Settings(max_calls=9))
        with live(engines.scheduler.load, 4):
            await keep_waiting(engines.scheduler.load, 30)
            assert (limit.refusal(8), engines.recogniser.audio) == (None, [])
            assert "limit of 9 calls (max_calls)" in limit.refusal(9, is_transfer=True)

    run(scenario())


def test_waits_that_go_on_refuse_a_further_call_until_they_have_passed():
    async def scenario():
        limit = CallLimit(Settings(), load := LoadMonitor(), 10)
        with live(load, 5):
            await keep_waiting(load, OVERLOADED_SECONDS)
            assert limit.refusal(5) == "The server is overloaded: its calls keep waiting for the models."
            assert limit.calls == 4
            assert limit.refusal(5, is_transfer=True) is limit.refusal(3) is limit.refusal(0) is None
            await asyncio.sleep(OF_SECONDS)
            assert (limit.calls, limit.refusal(5)) == (10, None)

    run(scenario())


def test_one_slow_moment_short_waits_and_a_single_slow_call_refuse_nobody():
    async def scenario():
        limit = CallLimit(Settings(), load := LoadMonitor(), 10)
        with live(load, 1):
            await keep_waiting(load, 30)
        with live(load, 5):
            await keep_waiting(load, 10, each=0.4)
            for _ in range(50):
                load.note_wait(8, for_audio=True)
            assert limit.calls == 10

    run(scenario())


def test_an_event_loop_that_keeps_running_late_refuses_a_further_call():
    async def scenario():
        limit = CallLimit(Settings(), load := LoadMonitor(), 10)
        with live(load, 5):
            watching = asyncio.create_task(load.watch_the_loop())
            for _ in range(100):
                await asyncio.sleep(0.01)
                asyncio.get_running_loop()._virtual.now += 0.1  # as a callback that blocks would
            watching.cancel()
            assert "audio is running late" in limit.refusal(5)

    run(scenario())


@in_real_time
async def test_a_full_server_stays_ready_and_gives_one_limit_everywhere():
    engines = fake_engines(chat_model=local(FakeChatModel(delay=0), prompt_caches=2))
    async with fake_server(engines=engines, max_calls=None) as http:
        offer = {"content": await an_offer(), "headers": {"Content-Type": "application/sdp"}}
        *_, refused = answers = [await http.post("/calls", **offer) for _ in range(3)]
        assert [answer.status_code for answer in answers] == [201, 201, 503]
        assert refused.headers["retry-after"] and "limit of 2 calls (measured" in refused.text
        assert (await http.get("/readyz")).json() == {"status": "ready", "calls": 2, "limit": 2}
        assert "voice_server_call_limit 2.0" in (await http.get("/metrics")).text
