import asyncio
import random
from contextlib import asynccontextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from scenarios import virtual

from voice_server.audio.bus import Channel
from voice_server.audio.frames import Frame
from voice_server.audio.playout import Playout
from voice_server.audio.utterance import Utterance
from voice_server.journal.journal import Journal


@asynccontextmanager
async def playing():
    channel, frames = Channel(), []
    channel.publish = frames.append
    journal = Journal()
    sink = SimpleNamespace(now=journal.now, send=journal.record, deferred=nullcontext)
    task = asyncio.create_task((playout := Playout(sink, channel)).run())
    yield playout, journal, frames
    task.cancel()


def joined(frames):
    return np.concatenate([frame.samples for frame in frames])


@virtual
async def test_frames_keep_to_the_clock_although_every_sleep_overruns(monkeypatch):
    sleep, jitter = asyncio.sleep, random.Random(0)
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: sleep(seconds + jitter.uniform(0, 0.015)))
    async with playing() as (_, journal, frames):
        await sleep(300)
    assert np.diff([frame.at for frame in frames]) == pytest.approx(0.02)
    assert len(frames) == pytest.approx(journal.now() / 0.02, abs=2)


@virtual
async def test_no_sample_is_lost_to_a_stall_in_synthesis_or_a_partial_last_frame():
    audio = np.linspace(0.1, 0.9, 5003, dtype=np.float32)
    async with playing() as (playout, _, frames):
        playout.play(utterance := Utterance(1))
        utterance.add_audio(audio[:2222])
        await asyncio.sleep(0.6)
        utterance.add_audio(audio[2222:])
        utterance.complete = True
        await asyncio.sleep(0.5)
    assert np.array_equal(joined(frames)[joined(frames) != 0], audio)


@virtual
async def test_ducking_holding_resuming_and_cutting_make_no_click():
    async with playing() as (playout, _, frames):
        playout.play(utterance := Utterance(1))
        utterance.add_audio(np.full(100_000, 0.5, np.float32))
        for change in (playout.duck, playout.resume, playout.duck, playout.hold, playout.resume, playout.cut):
            await asyncio.sleep(0.2)
            change()
        await asyncio.sleep(0.1)
    assert np.abs(np.diff(joined(frames))).max() < 0.002
    assert joined(frames)[-1] == 0


@virtual
async def test_a_slow_subscriber_loses_only_its_own_oldest_frames():
    channel = Channel()
    with channel.subscribe(2) as slow, channel.subscribe(10) as quick:
        for at in range(5):
            channel.publish(Frame(np.zeros(1, np.float32), at))
    assert (slow.qsize(), slow.get_nowait().at, quick.qsize()) == (2, 3, 5)
