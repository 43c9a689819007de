"""Paces the agent's voice. It is the only source of what the caller has heard."""

import asyncio
from dataclasses import dataclass

import numpy as np

from voice_server.audio.bus import Channel
from voice_server.audio.frames import AGENT_RATE, FRAME_SECONDS, Frame, Samples, silence
from voice_server.audio.utterance import Utterance
from voice_server.journal.events import ReplyEnded, ReplyStarted, Span, WordsHeard
from voice_server.journal.journal import Journal

FRAME = round(AGENT_RATE * FRAME_SECONDS)
DUCKED_GAIN = 10 ** (-17 / 20)
RISE_PER_FRAME = 0.5
THREAD_LOST_SECONDS = 1.0  # after a longer hold, a listener needs the phrase again
LONGEST_CATCH_UP_SECONDS = 0.2
LATE_SECONDS = 0.04


@dataclass
class _Playing:
    utterance: Utterance
    released: float
    started: bool = False
    words_heard: int = 0


class Playout:
    def __init__(self, journal: Journal, channel: Channel) -> None:
        self._journal = journal
        self._channel = channel
        self._playing: _Playing | None = None
        self._aside = silence(0)  # sound that is no part of a reply: a fade, or a murmur
        self._gain = self._wanted_gain = 1.0
        self._held_since: float | None = None
        self.latest: Utterance | None = None  # the last one to have sounded, and when
        self.sounded_at = 0.0
        self._worst_lateness, self._late_frames = 0.0, 0

    @property
    def speaking(self) -> bool:
        """Part-way through an utterance, even if it is held."""
        return bool(self._playing and self._playing.started)

    def play(self, utterance: Utterance) -> None:
        """A hold that came first stays in force."""
        if self._playing:
            self.cut()
        self._playing = _Playing(utterance, self._journal.now())

    def cut(self) -> None:
        """Stop with a short fade. What was heard is in the journal when this returns."""
        self.hold()
        if self._playing:
            self._end(self._playing, cut=True)
        self._reset()

    def duck(self) -> None:
        if self._playing:
            self._wanted_gain = DUCKED_GAIN

    def hold(self) -> None:
        if self._held_since is None:
            self._held_since = self._journal.now()
            if self._playing and self._playing.started:
                self._aside, self._gain = self._playing.utterance.peek(FRAME) * _ramp(self._gain, 0), 0.0

    def resume(self) -> None:
        """Back to full voice, from a natural boundary if it was held."""
        if self._held_since is not None and self._playing:
            long = self._journal.now() - self._held_since > THREAD_LOST_SECONDS
            self._playing.utterance.rewind(to_phrase=long)
        self._held_since, self._wanted_gain = None, 1.0

    def murmur(self, samples: Samples) -> None:
        self._aside = samples

    def take_lateness(self) -> tuple[float, int]:
        """Since it was last asked: how late the latest frame was, and how many were late."""
        taken, self._worst_lateness, self._late_frames = (self._worst_lateness, self._late_frames), 0.0, 0
        return taken

    async def run(self) -> None:
        """Publishes one frame, sound or silence, at each 20 ms deadline."""
        deadline = self._journal.now()
        while True:
            self._channel.publish(Frame(self._next_frame(), deadline))
            deadline += FRAME_SECONDS
            if (late := self._journal.now() - deadline) > LONGEST_CATCH_UP_SECONDS:
                deadline += late // FRAME_SECONDS * FRAME_SECONDS  # skip time rather than race
            await asyncio.sleep(deadline - self._journal.now())
            self._worst_lateness = max(
                self._worst_lateness, late := max(late, self._journal.now() - deadline)
            )
            self._late_frames += late > LATE_SECONDS

    def _next_frame(self) -> Samples:
        aside, self._aside = self._aside[:FRAME], self._aside[FRAME:]
        frame = silence(FRAME)
        if self._playing and self._held_since is None:
            gain = min(self._wanted_gain, self._gain + RISE_PER_FRAME)
            ramp, self._gain = _ramp(self._gain, gain), gain
            frame = self._advance(self._playing) * ramp
        frame[: len(aside)] += aside
        return frame

    def _advance(self, playing: _Playing) -> Samples:
        utterance = playing.utterance
        waiting = utterance.length - utterance.position
        frame = silence(FRAME)
        if waiting >= FRAME or (waiting and utterance.complete):
            if not playing.started:
                playing.started = True
                self._journal.record(Span("playout", playing.released, reply=utterance.reply))
                self._journal.record(ReplyStarted(utterance.reply, utterance.answers))
            frame, self.latest, self.sounded_at = utterance.peek(FRAME), utterance, self._journal.now()
            utterance.position += min(waiting, FRAME)
        if words := utterance.words[playing.words_heard : utterance.words_played]:
            playing.words_heard += len(words)
            self._journal.record(WordsHeard(utterance.reply, "".join(words)))
        if utterance.complete and utterance.position == utterance.length:
            self._end(playing, cut=False)
        return frame

    def _end(self, playing: _Playing, *, cut: bool) -> None:
        self._playing = None
        self._reset()
        words, count = playing.utterance.words, playing.words_heard
        heard, unheard = "".join(words[:count]), "".join(words[count:])
        self._journal.record(ReplyEnded(playing.utterance.reply, heard, unheard, cut))

    def _reset(self) -> None:
        self._gain, self._wanted_gain, self._held_since = 1.0, 1.0, None


def _ramp(start: float, end: float) -> Samples:
    return np.linspace(start, end, FRAME, dtype=np.float32)
