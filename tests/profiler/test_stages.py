"""A delay is charged to the stage that caused it, and to no other."""

import asyncio
from dataclasses import replace

import pytest
from scenarios import AGENT, ALL_PIPELINES, STORY, virtual

from voice_server import Agent
from voice_server.engines.scheduler import Lane
from voice_server.journal.events import LineQuality
from voice_server.listening.end_of_turn import features
from voice_server.profiler.profile import profile_of
from voice_server.profiler.summary import summary_of
from voice_server.testing import FakeChatModel, FakeDetector, FakeRecogniser, FakeSynthesiser, run, simulate

DELAY = 0.2


def slow(stage, delay):
    """What is needed to hold up one stage. The baseline is slow too, or the wait would hide it."""
    lane = Lane("test")

    class Detector(FakeDetector):
        spoke = False

        async def score(self, windows):
            chances = await super().score(windows)
            if self.spoke and not any(chances) and self.armed:
                self.armed = False
                await asyncio.sleep(delay)
            self.spoke = any(chances)
            return chances

        armed = False

    class Queueing(FakeChatModel):
        async def reply(self, messages):
            async def other_work():
                async with lane.hold():
                    await asyncio.sleep(delay)

            other = asyncio.create_task(other_work())
            await asyncio.sleep(0)
            async with lane.hold():
                await other
            async for piece in super().reply(messages):
                yield piece

    class Dawdling(FakeChatModel):
        async def reply(self, messages):
            yield "Very"
            await asyncio.sleep(delay)
            yield " well."

    async def hook(text, ctx):
        await asyncio.sleep(2 + delay)

    async def meddle(caller):
        """As the caller's last word is under way."""
        call, feed = caller._call, caller._call.push_audio
        if stage == "transport_in":
            call.push_audio = lambda samples: asyncio.get_running_loop().call_later(delay, feed, samples)
        elif stage == "network":
            call.send(LineQuality(1, 0, 0.0, 1000.0 * delay))
        elif stage == "pause_detection":
            call.active.engines.detector.armed = True
        elif stage == "playout":
            call.line.playout.hold()
            while "first_audio" not in [span.stage for span in caller.events("span")]:
                await asyncio.sleep(0.005)
            await asyncio.sleep(0.4 + delay)
            call.line.playout.resume()

    options = {
        "transport_in": {"chat_model": FakeChatModel(delay=0.6)},
        "pause_detection": {"detector": Detector(), "chat_model": FakeChatModel(delay=0.6)},
        "recognition": {"recogniser": FakeRecogniser(delay=0.6 + delay)},
        "model_wait": {"chat_model": Queueing(delay=0.6)},
        "first_token": {"chat_model": FakeChatModel(delay=0.6 + delay)},
        "first_clause": {"chat_model": Dawdling(), "recogniser": FakeRecogniser(delay=0.8)},
        "first_audio": {"synthesiser": FakeSynthesiser(delay=0.6 + delay)},
        "end_of_turn": {"silence_timeout": 0.8 + delay, "eagerness": 0.25 - delay},
    }
    return (replace(AGENT, on_turn=hook) if stage == "on_turn" else AGENT), options.get(stage, {}), meddle


async def one_turn(pipeline, stage, delay):
    agent, options, meddle = slow(stage, delay)
    async with simulate(agent, pipeline=pipeline, **options) as caller:
        asking = asyncio.create_task(caller.ask("when do you close?"))
        await asyncio.sleep(1.0)
        await meddle(caller)
        await asking
        if stage == "client_buffer":
            caller.send(type="played", reply=1, round_trip_ms=0, buffer_ms=1000 * delay)
        (turn,) = profile_of("call", caller.events()).turns
        assert sum(turn.stages.values()) == pytest.approx(turn.gap_ms, abs=0.5)
        return turn.stages


@pytest.mark.parametrize("pipeline", ["cascade", "duplex"])
@pytest.mark.parametrize(
    "stage",
    [
        *(
            "network",
            "transport_in",
            "pause_detection",
            "end_of_turn",
            "recognition",
            "model_wait",
            "on_turn",
        ),
        *("first_token", "first_clause", "first_audio", "playout", "client_buffer"),
    ],
)
def test_200_ms_in_a_stage_are_charged_to_that_stage(stage, pipeline, monkeypatch):
    monkeypatch.setattr(features, "doubt", lambda *_, **__: 0.0)
    before, after = (run(one_turn(pipeline, stage, delay)) for delay in (0, DELAY))
    grown = {name: after[name] - before[name] for name in after}
    # Detection goes by 32 ms windows, so a stall also uses up the wait for the next ones.
    assert grown.pop(stage) == pytest.approx(200, abs=70 if stage == "pause_detection" else 22)
    assert max(grown.values()) < 22


@pytest.mark.parametrize("pipeline", ALL_PIPELINES)
@virtual
async def test_the_gap_is_what_the_callers_ear_hears(pipeline):
    async with simulate(AGENT, pipeline=pipeline) as caller:
        await caller.say("when do you close?")
        finished = caller.now
        await caller.until("idle")
        heard = next(frame.at for frame in caller.frames if frame.samples.any())
        assert caller.events("turn_timing")[0].gap_ms == pytest.approx(1000 * (heard - finished), abs=60)


@virtual
async def test_work_that_the_wait_hides_is_shown_but_not_charged():
    async with simulate(AGENT, eagerness=0) as caller:
        await caller.ask("when do you close?")
        profile = profile_of("call", caller.events())
    (turn,), summary = profile.turns, summary_of([profile])
    token = next(span for span in turn.spans if span.name == "first_token")
    assert token.until - token.since == pytest.approx(0.25, abs=0.01) and turn.stages["first_token"] == 0
    assert "end of turn" in summary["advice"] and "--eagerness" in summary["advice"]


@virtual
async def test_guesses_overlaps_and_a_turn_with_no_reply_are_all_counted():
    chat = FakeChatModel([STORY])
    async with simulate(Agent("Be brief."), chat_model=chat) as caller:
        await caller.say("tell me.")
        await asyncio.sleep(0.4)
        await caller.say("a story?")
        await caller.until("agent")
        await asyncio.sleep(2)
        await caller.say("okay.")
        await asyncio.sleep(2)
        chat.failures += [RuntimeError("down")] * 9
        await caller.ask("stop right now.")
        profile = profile_of("call", caller.events())
    assert [turn.outcome for turn in profile.turns] == ["answered", "unanswered"]
    agreed, stopped = profile.overlaps
    assert (agreed.outcome, agreed.stop_ms, stopped.outcome) == ("backchannel", None, "interruption")
    assert 50 < stopped.hush_ms < 150 and 450 < stopped.stop_ms < 650
    assert profile.counts["guesses_used"] == 1 and profile.counts["guesses_wasted"] >= 2
    assert profile.counts["output_tokens"] > 30
    assert summary_of([profile])["gap_ms"] == {"n": 2, "p50": None, "p90": None, "p99": None}
