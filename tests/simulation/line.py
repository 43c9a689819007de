"""A transport that loses, delays, reorders and bunches packets. It sees only the `Call` protocol."""

import asyncio
from collections import defaultdict

import numpy as np

from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, FRAME_SECONDS, silence
from voice_server.call.inputs import ConfirmPlayed, SetAway
from voice_server.testing import tones

PACKET_SECONDS = (0.02, 0.06, *[0.1] * 6)  # long ones are cheap
LASTING_FAULTS = ("holds packets back", "goes silent")
FAULTS = ("loses a packet", "loses a packet", "swaps two packets", *LASTING_FAULTS)


class Line:
    """Carries one call's audio. At its end, `heard` has the words that reached the caller, by reply."""

    def __init__(self, call, faults, chance, *, only_bunches):
        self._only_bunches = only_bunches  # and for a second at most, which must do no harm
        self._call, self._faults, self._chance = call, faults, chance
        self._to_say, self._buffered = silence(0), []
        self._buffers = chance.random() < 0.25  # as Twilio does, which confirms what it has played
        self._sounded, self.heard = defaultdict(list), {}

    async def run(self):
        with self._call.audio_out() as self._frames:
            self._call.connect(clear_buffer=self._clear if self._buffers else None)
            await self._carry(self._chance.choice(PACKET_SECONDS))
        while self._sounded:
            reply, frames = self._sounded.popitem()
            self.heard[reply] = _words_in(frames)

    async def play(self, samples):
        """Make a sound, and return when it has ended."""
        self._to_say = np.concatenate([self._to_say, samples])
        await asyncio.sleep(len(self._to_say) / CALLER_RATE)

    async def drop(self, seconds):
        self._faults.counts["line drops"] += 1
        self._call.send(SetAway("lost", True))
        await asyncio.sleep(seconds)
        self._call.send(SetAway("lost", False))

    async def _carry(self, seconds):
        call, quiet = self._call, silence(round(seconds * CALLER_RATE))
        due, held, held_until, fault = call.now(), [], 0.0, None
        while not call.ended:
            await asyncio.sleep((due := due + seconds) - call.now())
            self._play_agents_frames()
            packet, self._to_say = self._to_say[: len(quiet)], self._to_say[len(quiet) :]
            held.append(np.concatenate([packet, quiet[len(packet) :]]) if len(packet) else quiet)
            if due < held_until:
                continue
            if not fault and (drawn := self._draw_fault()):
                fault, held_until = drawn[0], due + drawn[1]
                if fault != "loses a packet":
                    continue
            if fault not in ("loses a packet", "goes silent"):
                for each in reversed(held) if fault == "swaps two packets" else held:
                    call.push_audio(each)
            held, fault = [], None
        self._play_agents_frames()

    def _draw_fault(self):
        """Return the fault that begins at this packet and how long it lasts, or None."""
        if self._only_bunches and self._chance.random() < 0.05:
            self._faults.counts["line of a healthy call holds packets back"] += 1
            return "holds packets back", self._chance.choice([0.4, 0.8])
        if fault := self._faults.draw("line", FAULTS, rates=(0, 0.01, 0.05)):
            return fault, self._chance.choice([0.15, 0.4, 1, 3]) if fault in LASTING_FAULTS else 0
        return None

    def _play_agents_frames(self):
        """Play the frames that have come. A far buffer plays them a packet later, and confirms them."""
        arrived = self._arrived()
        due, self._buffered = (self._buffered, arrived) if self._buffers else (arrived, [])
        for frame in due:
            self._sounded[frame.reply].append(frame)
        for frame in due if self._buffers else ():
            if frame.mark is not None and not self._faults.draw("mark", ["is lost"], rates=(0, 0, 0.03)):
                self._call.send(ConfirmPlayed(frame.reply, frame.mark))

    def _arrived(self):
        frames = [self._frames.get_nowait() for _ in range(self._frames.qsize())]
        return [frame for frame in frames if frame.reply is not None]

    def _clear(self):
        self._arrived()
        self._buffered = []


def _words_in(frames):
    """Read a reply's frames, with a pause wherever it was held."""
    sound, end = [], 0.0
    for frame in frames:
        sound += [silence(len(frame.samples) * (frame.at > end + FRAME_SECONDS / 2)), frame.samples]
        end = frame.at + FRAME_SECONDS
    return tones.read(np.concatenate(sound), AGENT_RATE)
