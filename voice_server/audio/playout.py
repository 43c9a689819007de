"""Paces the agent's voice. It is the only source of what the caller has heard."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from voice_server.audio.background import Background
from voice_server.audio.bus import Channel
from voice_server.audio.frames import AGENT_RATE, FRAME_SECONDS, Frame, Samples, silence
from voice_server.audio.utterance import Utterance
from voice_server.journal.events import ReplyEnded, ReplyStarted, Span, WordsHeard
from voice_server.journal.sink import EventSink

FRAME = round(AGENT_RATE * FRAME_SECONDS)
DUCKED_GAIN = 10 ** (-17 / 20)
RISE_PER_FRAME = 0.5
THREAD_LOST_SECONDS = 1.0  # after a longer hold, a listener needs the phrase again
LONGEST_CATCH_UP_SECONDS = 0.2
LATE_SECONDS = 0.04
UNCONFIRMED_SECONDS = 15
RELAY_LEAD, RELAY_BACKLOG = 2 * FRAME, 15 * FRAME


@dataclass
class _Playing:
    utterance: Utterance
    released: float
    started: bool = False
    words_heard: int = 0
    confirmed: int = 0  # the position that a far buffer has really played
    confirmed_at: float = 0.0


class Playout:
    """Plays one utterance at a time, and sends the events that say which of its words were heard."""

    def __init__(self, events: EventSink, channel: Channel) -> None:
        self._events = events
        self._channel = channel
        self._playing: _Playing | None = None
        self._aside = silence(0)  # sound that is no part of a reply: a fade, or a murmur
        self.background: Background | None = None  # it gives way to any other sound
        self._gain = self._wanted_gain = 1.0
        self._held_since: float | None = None
        self._away = False
        # Given by a transport that buffers. It must then `confirm` the marks of the frames that it plays.
        self.clear_far_buffer: Callable[[], None] | None = None
        self.latest: Utterance | None = None  # the last one to have sounded, and when
        self.sounded_at = 0.0
        self._heard = 0, 0  # a reply, and its position when it ended
        self._worst_lateness, self._late_frames = 0.0, 0

    @property
    def busy(self) -> bool:
        """Whether it has an utterance, even one that has not begun."""
        return self._playing is not None

    @property
    def speaking(self) -> bool:
        """Whether it is part-way through an utterance, even if it is held."""
        return bool(self._playing and self._playing.started)

    def play(self, utterance: Utterance) -> None:
        """Play an utterance as its audio comes. A hold that came first stays in force."""
        if self._playing:
            self.cut()
        self._playing = _Playing(utterance, self._events.now())

    def cut(self) -> None:
        """Stop with a short fade, and send `ReplyEnded` with what was heard."""
        self.hold()
        if self._playing:
            self._end(self._playing, cut=True)
        else:
            self._reset()

    def duck(self) -> None:
        if self._playing:
            self._wanted_gain = DUCKED_GAIN

    def hold(self) -> None:
        if self._held_since is None:
            self._held_since = self._events.now()
            self._break_off()

    def set_away(self, away: bool) -> None:
        """Pause while nobody is listening. Unlike the floor's holds, this lasts from reply to reply."""
        if away and not self._away and self._held_since is None:
            self._break_off()
        if self._away and not away and self._playing:
            self._playing.utterance.rewind(to_phrase=True)
        self._away = away

    def confirm(self, reply: int, mark: int) -> None:
        """Note that a transport which buffers has played a reply up to this mark."""
        if (playing := self._playing) and playing.utterance.reply == reply:
            playing.confirmed, playing.confirmed_at = mark, self._events.now()
            self._note_words(playing)

    def resume(self) -> None:
        """Return to full voice, from a natural boundary if it was held."""
        if self._held_since is not None and self._playing:
            long = self._events.now() - self._held_since > THREAD_LOST_SECONDS
            self._playing.utterance.rewind(to_phrase=long)
        self._held_since, self._wanted_gain = None, 1.0

    def mix_in(self, samples: Samples) -> None:
        """Play sound that is no part of a reply, in place of any that is still waiting."""
        self._aside = samples

    def relay(self, samples: Samples) -> None:
        """Play another line's sound. It starts a little late, so that jitter does not break it up."""
        waiting = self._aside if len(self._aside) else silence(RELAY_LEAD)
        self._aside = np.concatenate([waiting, samples])[-RELAY_BACKLOG:]

    def heard_ms(self, reply: int) -> int:
        """Return how much of a reply was heard, if it was the last to end."""
        return self._heard[1] * 1000 // AGENT_RATE if self._heard[0] == reply else 0

    def take_lateness(self) -> tuple[float, int]:
        """Return the worst lateness of a frame, and the number of late frames, since this was last called."""
        taken, self._worst_lateness, self._late_frames = (self._worst_lateness, self._late_frames), 0.0, 0
        return taken

    async def run(self) -> None:
        """Publish one frame, sound or silence, at each 20 ms deadline."""
        # All calls keep to one grid of times, so that the loop wakes once for them all.
        deadline = self._events.now() - asyncio.get_running_loop().time() % FRAME_SECONDS
        while True:
            with self._events.deferred():  # a frame goes out before the events that tell of it
                self._channel.publish(self._next_frame(deadline))
            deadline += FRAME_SECONDS
            if (late := self._events.now() - deadline) > LONGEST_CATCH_UP_SECONDS:
                deadline += late // FRAME_SECONDS * FRAME_SECONDS  # skip time rather than race
            await asyncio.sleep(deadline - self._events.now())
            late = max(late, self._events.now() - deadline)
            self._worst_lateness = max(self._worst_lateness, late)
            self._late_frames += late > LATE_SECONDS

    def _break_off(self) -> None:
        if not (playing := self._playing) or not playing.started:
            return
        if self.clear_far_buffer:
            self.clear_far_buffer()
            playing.utterance.position = self._heard_position(playing)
        else:
            self._aside = playing.utterance.peek(FRAME) * _ramp(self._gain, 0)
        self._gain = 0.0

    def _next_frame(self, at: float) -> Frame:
        aside, self._aside = self._aside[:FRAME], self._aside[FRAME:]
        frame = Frame(silence(FRAME), at)
        if self._playing and self._held_since is None and not self._away:
            gain = min(self._wanted_gain, self._gain + RISE_PER_FRAME)
            ramp, self._gain = gain if gain == self._gain else _ramp(self._gain, gain), gain
            frame = self._advance(self._playing, frame)
            frame.samples[:] *= ramp
        if len(aside):
            frame.samples[: len(aside)] += aside
        return self._with_background(frame, self.background, bool(len(aside))) if self.background else frame

    def _with_background(self, frame: Frame, background: Background, has_aside: bool) -> Frame:
        has_reply = frame.reply is not None
        samples = background.next_frame(gives_way=has_reply or has_aside or self.speaking or self._away)
        if samples is None:
            return frame
        if has_reply and self.clear_far_buffer:  # or the first word would wait behind any backlog of it
            self.clear_far_buffer()
            return frame
        return replace(frame, samples=frame.samples + samples, is_background=not (has_reply or has_aside))

    def _advance(self, playing: _Playing, frame: Frame) -> Frame:
        utterance, now = playing.utterance, self._events.now()
        playing.confirmed = self._heard_position(playing)
        if playing.confirmed == utterance.position:
            playing.confirmed_at = now
        if utterance.has_frame(FRAME):
            frame = self._sound(playing, frame)
        self._note_words(playing)
        if utterance.complete and self._heard_position(playing) == utterance.length:
            self._end(playing, cut=False)
        elif now - playing.confirmed_at > UNCONFIRMED_SECONDS:
            self.cut()
        return frame

    def _sound(self, playing: _Playing, frame: Frame) -> Frame:
        utterance, words = playing.utterance, playing.utterance.words_played
        if not playing.started:
            playing.started = True
            self._events.send(Span("playout", playing.released, reply=utterance.reply))
            self._events.send(ReplyStarted(utterance.reply, utterance.answers))
        samples, self.latest, self.sounded_at = utterance.peek(FRAME), utterance, self._events.now()
        utterance.position = min(utterance.position + FRAME, utterance.length)
        marked = utterance.words_played > words or not utterance.has_frame(FRAME)
        return replace(
            frame, samples=samples, reply=utterance.reply, mark=utterance.position if marked else None
        )

    def _heard_position(self, playing: _Playing) -> int:
        position = playing.utterance.position
        return min(playing.confirmed, position) if self.clear_far_buffer else position

    def _note_words(self, playing: _Playing) -> None:
        utterance = playing.utterance
        heard = utterance.words_before(self._heard_position(playing))
        words = utterance.words[playing.words_heard : heard]
        playing.words_heard += len(words)
        if text := "".join(words):  # a sound's marks are empty words
            self._events.send(WordsHeard(utterance.reply, text))

    def _end(self, playing: _Playing, *, cut: bool) -> None:
        self._playing, self._heard = None, (playing.utterance.reply, self._heard_position(playing))
        self._reset()
        words, count = playing.utterance.words, playing.words_heard
        heard, unheard = "".join(words[:count]), "".join(words[count:])
        self._events.send(ReplyEnded(playing.utterance.reply, heard, unheard, cut))

    def _reset(self) -> None:
        self._gain, self._wanted_gain, self._held_since = 1.0, 1.0, None


def _ramp(start: float, end: float) -> Samples:
    return np.linspace(start, end, FRAME, dtype=np.float32)
