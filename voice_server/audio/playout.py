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
FADE_OUT = np.linspace(1, 0, FRAME, dtype=np.float32)
LONGEST_CATCH_UP_SECONDS = 0.2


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
        self._fading: Samples | None = None

    def play(self, utterance: Utterance) -> None:
        self.cut()
        self._playing = _Playing(utterance, self._journal.now())

    def cut(self) -> None:
        """Stop with a short fade. What was heard is in the journal when this returns."""
        if playing := self._playing:
            if playing.started:
                self._fading = playing.utterance.peek(FRAME) * FADE_OUT
            self._end(playing, cut=True)

    async def run(self) -> None:
        """Publishes one frame, sound or silence, at each 20 ms deadline."""
        deadline = self._journal.now()
        while True:
            self._channel.publish(Frame(self._next_frame(), deadline))
            deadline += FRAME_SECONDS
            if (late := self._journal.now() - deadline) > LONGEST_CATCH_UP_SECONDS:
                deadline += late // FRAME_SECONDS * FRAME_SECONDS  # skip time rather than race
            await asyncio.sleep(deadline - self._journal.now())

    def _next_frame(self) -> Samples:
        if self._fading is not None:
            frame, self._fading = self._fading, None
            return frame
        if not (playing := self._playing):
            return silence(FRAME)
        utterance = playing.utterance
        waiting = utterance.length - utterance.position
        frame = silence(FRAME)
        if waiting >= FRAME or (waiting and utterance.complete):
            if not playing.started:
                playing.started = True
                self._journal.record(Span("playout", playing.released, reply=utterance.reply))
                self._journal.record(ReplyStarted(utterance.reply, utterance.answers))
            frame = utterance.peek(FRAME)
            utterance.position += min(waiting, FRAME)
        if words := utterance.words[playing.words_heard : utterance.words_played]:
            playing.words_heard += len(words)
            self._journal.record(WordsHeard(utterance.reply, "".join(words)))
        if utterance.complete and utterance.position == utterance.length:
            self._end(playing, cut=False)
        return frame

    def _end(self, playing: _Playing, *, cut: bool) -> None:
        self._playing = None
        words, count = playing.utterance.words, playing.words_heard
        heard, unheard = "".join(words[:count]), "".join(words[count:])
        self._journal.record(ReplyEnded(playing.utterance.reply, heard, unheard, cut))
