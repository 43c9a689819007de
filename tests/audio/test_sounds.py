"""Reading an agent's sound files, and looping one."""

import os

import numpy as np
import pytest
from scenarios import virtual

from voice_server.audio.background import LEVEL, Background
from voice_server.audio.files import write_wav
from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, Frame
from voice_server.errors import VoiceServerError
from voice_server.listening.cleaning import Cleaner
from voice_server.speaking import sounds
from voice_server.speaking.sounds import read_sound


def hum(seconds, level=0.5, rate=AGENT_RATE):
    return (level * np.cos(2 * np.pi * 110 * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def played(samples, frames):
    (sound := Background(samples)).fade_in()
    return [sound.next_frame(gives_way=False) for _ in range(frames)]


@virtual
async def test_a_file_is_decoded_once_until_it_changes(tmp_path):
    write_wav(path := tmp_path / "a.wav", hum(1, rate=8000), 8000)
    first = await read_sound(path)
    assert len(first) == pytest.approx(AGENT_RATE, abs=50) and await read_sound(path) is first
    assert not first.flags.writeable
    write_wav(path, hum(2, rate=8000), 8000)
    assert len(await read_sound(path)) == pytest.approx(2 * AGENT_RATE, abs=50)


@virtual
async def test_the_least_recently_used_file_is_forgotten(tmp_path, monkeypatch):
    monkeypatch.setattr(sounds, "MOST_BYTES", round(2.5 * hum(1).nbytes))
    for path in (paths := [tmp_path / f"{name}.wav" for name in "abc"]):
        write_wav(path, hum(1), AGENT_RATE)
    a, b, _, _ = [await read_sound(paths[at]) for at in (0, 1, 0, 2)]
    assert await read_sound(paths[0]) is a and await read_sound(paths[1]) is not b


@virtual
async def test_a_missing_file_or_a_pipe_is_an_error_that_names_it(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name in ("pipe", "missing"):
        with pytest.raises(VoiceServerError, match=f"Cannot read .*{name}"):
            await read_sound(tmp_path / name)


@pytest.mark.parametrize("seconds", [1 / AGENT_RATE, 0.013, 0.305, 1.005])
def test_a_sound_of_any_length_loops_quietly_and_without_a_click(seconds):
    audio = np.concatenate(played(hum(seconds), 150))
    assert np.std(audio) <= LEVEL and np.abs(np.diff(audio)).max() < 0.001


@pytest.mark.parametrize("level", [0, 0.004])
def test_a_faint_sound_is_not_made_louder(level):
    assert np.concatenate(played(hum(1, level), 40)).max() == pytest.approx(level, rel=0.01)


def test_it_never_makes_a_line_pass_for_one_without_echo():
    cleaner, room = Cleaner(cancel_echo=True, suppress_noise=False), np.random.default_rng(0)
    for at, samples in enumerate(played(np.concatenate([hum(0.6, 1), hum(0.6, 0.1)]), 200)):
        cleaner.note_played(Frame(samples, at * 0.02))
        cleaner.clean(Frame(room.normal(0, 0.001, CALLER_RATE // 50).astype(np.float32), at * 0.02))
    assert not cleaner.has_no_echo
