"""Audio that comes in bursts, stalls or stops."""

import asyncio

import numpy as np
import pytest
from bad_lines import SOCKETS, ByLive, ByRealtime, ByRtp, ByTwilio, calling
from openai_clients import said
from scenarios import ALL_PIPELINES, turns, virtual

from voice_server.audio.frames import CALLER_RATE, silence
from voice_server.audio.tap import SETTLE_SECONDS, tapped
from voice_server.call.call import LOST
from voice_server.call.inputs import SetAway
from voice_server.floor.floor import replay
from voice_server.testing import FakeChatModel, tones

every_line = pytest.mark.parametrize("kind", [ByRtp, *SOCKETS])
CLAUSES = ("I would like", "a table for", "two people tonight.")
USUAL_GAP = 0.85  # of the fakes, on a good line
WHOLE = " ".join(CLAUSES)


async def say_with_short_pauses(caller):
    for clause in CLAUSES:
        await caller.say(clause)
        await asyncio.sleep(0.25)


async def gap_after(caller, text):
    await caller.say(text)
    stopped = caller.now
    await caller.until("agent")
    await caller.until("idle")
    return caller.events("reply_started")[-1].at - stopped


def ended_turns(caller):
    return [event.text for event in caller.events("turn_ended")]


@pytest.mark.parametrize("kind, burst", [(ByRtp, 0.4), (ByRtp, 1.0), *((kind, 1.0) for kind in SOCKETS)])
@virtual
async def test_audio_in_bursts_is_one_whole_turn_with_only_its_own_pauses(kind, burst):
    async with calling(kind) as caller:
        caller.burst = burst
        await asyncio.sleep(1)
        await say_with_short_pauses(caller)
        await caller.until("agent")
        caller.burst = 0
        await caller.until("idle")
        assert await gap_after(caller, "are you open?") < USUAL_GAP
    assert ended_turns(caller) == [WHOLE, "are you open?"]
    assert len(caller.events("speech_paused")) == 1 + len(CLAUSES)


@pytest.mark.parametrize("pipeline", ALL_PIPELINES)
@virtual
async def test_a_burst_that_ends_in_a_short_pause_does_not_end_the_turn(pipeline):
    async with calling(ByRtp, pipeline=pipeline) as caller:
        caller.burst = 1.0
        await asyncio.sleep(1.9 - caller.now)
        await say_with_short_pauses(caller)
        await caller.until("idle")
    assert ended_turns(caller) == [WHOLE] and caller.events("audio_delayed")
    assert replay(caller.events()) == caller.events("floor")


@pytest.mark.parametrize("kind, seconds", [(ByRtp, 1), (ByRealtime, 1), (ByLive, 1), (ByTwilio, 5)])
@virtual
async def test_a_stall_in_mid_speech_leaves_the_turn_whole_and_the_next_on_time(kind, seconds):
    async with calling(kind) as caller:
        saying = asyncio.create_task(say_with_short_pauses(caller))
        await asyncio.sleep(0.45)
        await caller.stall(seconds)
        await saying
        await caller.until("agent")
        await caller.until("idle")
        assert await gap_after(caller, "are you open?") < USUAL_GAP
    assert ended_turns(caller) == [WHOLE, "are you open?"]


@pytest.mark.parametrize("kind", [ByRtp, ByRealtime, ByLive])
@virtual
async def test_a_stall_that_outlasts_the_wait_loses_no_word_and_the_next_turn_is_on_time(kind):
    async with calling(kind) as caller:
        saying = asyncio.create_task(say_with_short_pauses(caller))
        await asyncio.sleep(2 * tones.WORD_SECONDS + 0.02)
        await caller.stall(5)
        await saying
        await caller.until("agent")
        await caller.until("idle")
        assert await gap_after(caller, "are you open?") < USUAL_GAP
    assert " ".join(turns(caller)) == f"{WHOLE} are you open?"


@every_line
@virtual
async def test_a_stall_that_begins_in_a_pause_is_mended_when_the_rest_comes(kind):
    async with calling(kind, chat_model=FakeChatModel(["Yes, it is open now."])) as caller:
        await caller.say("is it open?")
        await asyncio.sleep(0.25)
        await asyncio.gather(caller.stall(1), caller.say("I mean today."))
        await caller.until("agent")
        await caller.until("idle")
    assert turns(caller) == ["is it open? I mean today."]


@pytest.mark.parametrize("kind, longest", [(ByRtp, 1.2), (ByRealtime, 1.2), (ByLive, 1.2), (ByTwilio, 6.2)])
@virtual
async def test_a_microphone_that_is_cut_in_mid_speech_still_gets_its_answer(kind, longest):
    async with calling(kind) as caller:
        await caller.say("are you open?")
        caller.muted, muted_at = True, caller.now
        await caller.until("agent")
        assert caller.events("turn_ended")[0].at - muted_at < longest
        await caller.until("idle")
        caller.muted = False
        await caller.ask("and tomorrow?")
    assert ended_turns(caller) == ["are you open?", "and tomorrow?"]


@every_line
@virtual
async def test_a_sender_that_leaves_silence_out_is_answered_as_soon_as_any(kind):
    async with calling(kind) as caller:
        for _ in range(2):
            caller.muted = False
            asking = asyncio.create_task(gap_after(caller, "are you open?"))
            await asyncio.sleep(3 * tones.WORD_SECONDS + 0.2)
            caller.muted = True
            assert await asking < USUAL_GAP
    assert not caller.events("audio_delayed")


@virtual
async def test_clips_are_heard_at_their_own_pace_and_one_that_ends_in_speech_is_not_waited_for():
    async with calling(ByRealtime) as caller:
        caller.muted = True
        for _ in range(2):
            sent_at = caller.now
            caller.tell({"type": "input_audio_buffer.append", "audio": said(WHOLE, pause=0)})
            await caller.until("agent")
            assert 2 < caller.now - sent_at < 3.5
            await caller.until("idle")
            await asyncio.sleep(4)


@virtual
async def test_a_live_client_is_sent_less_silence_by_as_much_as_it_has_stalled():
    async with calling(ByLive) as caller:
        await caller.stall(5)
        await asyncio.sleep(8)
        frames = sum(event["type"] == "session.output_audio.delta" for event in caller.got)
        assert frames * 0.02 == pytest.approx(caller.now - 5, abs=0.2)


@virtual
async def test_late_audio_is_recorded_where_it_was_spoken():
    async with calling(ByTwilio) as caller:
        with tapped(caller._call.line.bus) as take:
            began, saying, blocks = caller.now, asyncio.create_task(caller.say(WHOLE)), []
            await asyncio.sleep(0.45)
            stalling = asyncio.create_task(caller.stall(5))
            for _ in range(8):
                await asyncio.sleep(1)
                blocks.append(take(caller.now - SETTLE_SECONDS)[0])
            await asyncio.gather(saying, stalling)
    sound = np.flatnonzero(np.abs(audio := np.concatenate(blocks)) > 0.01) / CALLER_RATE
    assert tones.read(audio, CALLER_RATE) == WHOLE
    assert sound[[0, -1]] - began == pytest.approx([0, 2.7], abs=0.1)


@virtual
async def test_what_was_said_while_the_line_was_taken_for_lost_is_heard():
    async with calling(ByRtp) as caller:
        caller._call.send(SetAway(LOST, True))
        await asyncio.gather(caller.stall(2), caller.say("are you there?"))
        await asyncio.sleep(0.1)
        caller._call.send(SetAway(LOST, False))
        await caller.until("idle")
    assert turns(caller) == ["are you there?"]


@virtual
async def test_a_flood_of_audio_is_not_all_listened_to():
    async with calling(ByRtp) as caller:
        with caller._call.line.bus.caller.subscribe(10**6) as frames:
            for _ in range(3000):
                caller._call.push_audio(silence(CALLER_RATE))
    assert frames.qsize() <= 60


@virtual
async def test_a_recogniser_that_gives_more_than_anyone_could_say_costs_only_that_turn(monkeypatch):
    async with calling(ByRtp) as caller:
        with monkeypatch.context() as patch:
            patch.setattr(tones, "read", lambda audio, rate: "word " * 10**6)
            await caller.say("are you open?")
            await caller.until("agent")
        await caller.until("idle")
        await caller.ask("and now?")
    assert caller.events("transcript_failed") and ended_turns(caller) == ["and now?"]
