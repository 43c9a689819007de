import asyncio

import numpy as np
from scenarios import virtual

from voice_server.audio.bus import Bus
from voice_server.audio.input import AudioInput


@virtual
async def test_no_silence_is_put_inside_a_word_whose_packets_all_come_late():
    bus, packet = Bus(), np.ones(320, np.float32)
    line = AudioInput(asyncio.get_running_loop().time, bus, lambda: False)
    with bus.caller.subscribe() as frames:
        line.feed(packet)
        await asyncio.sleep(0.815)
        for _ in range(40):
            line.feed(packet)
        await asyncio.sleep(0.3)
        heard = np.concatenate([frames.get_nowait().samples for _ in range(frames.qsize())])
    assert heard.tolist() == [1] * 41 * 320
