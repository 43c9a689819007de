import random

import numpy as np
import pytest
from aiortc.rtp import RtpPacket

from voice_server.audio.codecs import G722, OPUS, PCMA, PCMU
from voice_server.audio.frames import Frame
from voice_server.testing import run
from voice_server.transports.rtp import RtpReceiver
from voice_server.transports.webrtc.media import EncodedTrack


async def encode(count, codec=OPUS):
    tone = (0.3 * np.sin(2 * np.pi * 440 * np.arange(480 * count) / 24000)).astype(np.float32)
    frames = (Frame(samples, 5 + 0.02 * index) for index, samples in enumerate(np.split(tone, count)))

    async def next_frame():
        return next(frames)

    track = EncodedTrack(codec, next_frame)
    return [await track.recv() for _ in range(count)]


@pytest.fixture(scope="module", params=[OPUS, G722, PCMU, PCMA], ids=lambda codec: codec.name)
def codec(request):
    return request.param


@pytest.fixture(scope="module")
def packets(codec):
    """Both counters wrap round part-way."""
    return [
        RtpPacket(
            sequence_number=(65500 + n) % 2**16,
            timestamp=(2**32 - 9600 + p.pts) % 2**32,
            payload=bytes(p),
        )
        for n, p in enumerate(run(encode(200, codec)))
    ]


def receive(packets, codec):
    """The audio, and how many frames had been delivered after each packet."""
    pieces, delivered = [], []
    receiver = RtpReceiver(codec, 16000, pieces.append)
    for packet in packets:
        receiver.add(packet)
        delivered.append(round(sum(map(len, pieces)) / 320))
    return np.concatenate(pieces), delivered


def test_timestamps_rise_by_one_frame():
    assert [packet.pts for packet in run(encode(50))] == list(range(0, 50 * 960, 960))


def test_packets_in_order_are_delivered_at_once_as_an_unbroken_tone(packets, codec):
    audio, delivered = receive(packets, codec)
    assert delivered == list(range(1, 201))
    assert np.abs(np.fft.rfft(audio, 16000)).argmax() == 440
    assert np.std(audio[1000:49000].reshape(-1, 160), axis=1) == pytest.approx(0.212, abs=0.02)


def test_a_lost_packet_is_concealed_and_delays_only_the_next(packets, codec):
    audio, delivered = receive(packets[:100] + packets[101:], codec)
    assert delivered[99:103] == [100, 100, 103, 104]
    assert np.std(audio[100 * 320 : 101 * 320]) > 0.1


def test_steady_loss_adds_no_lasting_delay(packets, codec):
    chance = random.Random(1)
    kept = [index for index in range(200) if index < 2 or index > 196 or chance.random() > 0.05]
    _, delivered = receive([packets[index] for index in kept], codec)
    assert len(kept) < 197 and delivered[-1] == 200
    assert max(index + 1 - count for index, count in zip(kept, delivered, strict=True)) <= 3


def test_swapped_and_repeated_packets_change_nothing(packets, codec):
    shuffled = [
        *packets[:50],
        packets[51],
        packets[50],
        packets[50],
        *packets[52:90],
        packets[70],
        *packets[90:],
    ]
    assert np.array_equal(receive(shuffled, codec)[0], receive(packets, codec)[0])


@pytest.mark.parametrize("payload", [b"", b"\xff" * 3])
def test_a_broken_packet_is_treated_as_lost(packets, codec, payload):
    broken = RtpPacket(
        sequence_number=packets[9].sequence_number, timestamp=packets[9].timestamp, payload=payload
    )
    assert receive([*packets[:9], broken, *packets[10:]], codec)[1][-1] == 200
