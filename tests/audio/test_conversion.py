import av
import numpy as np
import pytest

from voice_server.audio.convert import Converter, Decimator
from voice_server.audio.files import read_audio, write_wav
from voice_server.errors import VoiceServerError


def tone(rate, seconds=1.0):
    return (0.3 * np.sin(2 * np.pi * 440 * np.arange(round(rate * seconds)) / rate)).astype(np.float32)


def pitch(audio, rate):
    return np.abs(np.fft.rfft(audio, rate)).argmax()


def frame_of(audio, rate, sample_format, layout):
    channels = av.AudioLayout(layout).nb_channels
    values = np.tile((audio * 32767).astype(np.int16) if "s16" in sample_format else audio, (channels, 1))
    packed = values if sample_format.endswith("p") else values.T.reshape(1, -1)
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(packed), sample_format, layout)
    frame.sample_rate = rate
    return frame


@pytest.mark.parametrize("layout", ["mono", "stereo", "5.1"])
@pytest.mark.parametrize("sample_format", ["s16", "s16p", "flt", "fltp"])
def test_pitch_length_and_level_survive_any_layout_and_sample_type(sample_format, layout):
    converter = Converter(16000)
    converted = converter.convert_frame(frame_of(tone(48000), 48000, sample_format, layout))
    converted = np.concatenate([converted, converter.flush()])
    assert (len(converted), pitch(converted, 16000)) == (16000, 440)
    assert np.abs(converted).max() == pytest.approx(0.3, abs=0.01)


def test_the_rate_may_change_within_a_stream():
    converter = Converter(16000)
    pieces = [converter.convert(tone(rate, 0.5), rate) for rate in (8000, 44100)]
    converted = np.concatenate([*pieces, converter.flush()])
    assert (len(converted), pitch(converted, 16000)) == (pytest.approx(16000, abs=2), 440)


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 24000, 48000])
def test_chunks_of_any_size_give_the_same_samples_as_one_piece(rate):
    whole, chunked = Converter(24000), Converter(24000)
    expected = np.concatenate([whole.convert(tone(rate), rate), whole.flush()])
    pieces = [chunked.convert(piece, rate) for piece in np.split(tone(rate), [0, 1, 161, 161, 500, 4001])]
    assert np.concatenate([*pieces, chunked.flush()]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "codec", "rate", "layout"),
    [
        ("a.wav", "pcm_s24le", 96000, "5.1"),
        ("a.WAV", "pcm_mulaw", 8000, "mono"),
        ("a.flac", "flac", 44100, "stereo"),
        ("a.mp3", "libmp3lame", 22050, "stereo"),
        ("a.ogg", "libopus", 48000, "stereo"),
        ("a.m4a", "aac", 44100, "mono"),
    ],
)
def test_common_audio_files_read_alike_whatever_their_name(tmp_path, name, codec, rate, layout):
    with av.open(tmp_path / name, "w") as container:
        stream = container.add_stream(codec, rate, layout=layout)
        container.mux([*stream.encode(frame_of(tone(rate), rate, "fltp", layout)), *stream.encode(None)])
    audio = read_audio(tmp_path / name, 16000)
    assert (len(audio), pitch(audio, 16000)) == (pytest.approx(16000, abs=1000), 440)
    assert np.array_equal(read_audio((tmp_path / name).rename(tmp_path / "recording.txt"), 16000), audio)


@pytest.mark.parametrize("content", [b"", b"not audio at all", b"RIFF\0\0\0\0WAVE"])
def test_a_file_that_is_not_audio_is_named(tmp_path, content):
    (tmp_path / "broken.wav").write_bytes(content)
    with pytest.raises(VoiceServerError, match=r"broken\.wav"):
        read_audio(tmp_path / "broken.wav", 16000)


def test_a_recording_past_the_limit_is_refused(tmp_path):
    write_wav(tmp_path / "long.wav", np.zeros(601 * 8000, np.float32), 8000)
    with pytest.raises(VoiceServerError, match="longer than 10 minutes"):
        read_audio(tmp_path / "long.wav", 8000)


def test_a_decimator_keeps_speech_drops_what_would_alias_and_takes_any_chunks():
    whole, decimator = Decimator(3).convert(tone(48000)), Decimator(3)
    pieces = [decimator.convert(piece) for piece in np.split(tone(48000), [0, 1, 2, 121, 121, 500, 4001])]
    assert np.concatenate(pieces) == pytest.approx(whole, abs=1e-6)
    assert (len(whole), pitch(whole, 16000)) == (16000, 440)
    assert np.abs(whole[100:]).max() == pytest.approx(0.3, abs=0.005)
    shrill = np.sin(2 * np.pi * 10_000 * np.arange(48000) / 48000, dtype=np.float64).astype(np.float32)
    assert np.abs(Decimator(3).convert(shrill)[100:]).max() < 0.002
