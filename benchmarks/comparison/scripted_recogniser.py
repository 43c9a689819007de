"""A stand-in for a hosted streaming recogniser: the words that have been said, and when to report them.

It does not recognise anything. The benchmark tells it which clip is said when. Its words have no capitals or
punctuation, and it treats every silence alike, so that nothing tells a pause from the end of a turn.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from voice_server.audio.frames import to_pcm16
from voice_server.transports.webrtc.dialler import RATE

from ..latency.clips import Clip
from .word_times import Word, timed_words

INTERIM_SECONDS = 1.0  # of audio between results
SETTLING_SECONDS = 0.5  # after this much silence a result is final without a Finalize
LOUD_SAMPLE = 600  # of 32,767: far above a quiet line, and far below the peaks of levelled speech
LONGEST_DELAY_SECONDS = 1.0  # with which a clip's last sound may reach the recogniser
KEPT_UTTERANCES = 1000
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Utterance:
    """A clip that a caller is saying. Times are by `time.perf_counter`."""

    loud_from: float
    end: float
    words: list[Word]


class Utterances:
    """The clips that callers have lately begun to say."""

    def __init__(self) -> None:
        self._recent: deque[Utterance] = deque(maxlen=KEPT_UTTERANCES)

    def add(self, clip: Clip, began: float) -> None:
        loud_from = began + int(np.argmax(to_pcm16(clip.audio) > LOUD_SAMPLE)) / RATE
        self._recent.append(Utterance(loud_from, began + clip.end, timed_words(clip, began)))

    def heard_at(self, moment: float) -> Utterance | None:
        """Return the utterance that is in a stream which turned loud at `moment`.

        A stream does not say whose it is. Among several callers it is taken for the one who began nearest to
        that moment, who may be a neighbour, so callers who speak together must all say the same clip.
        """
        going_on = [each for each in self._recent.copy() if moment < each.end + LONGEST_DELAY_SECONDS]
        return min(going_on, key=lambda each: abs(each.loud_from - moment), default=None)


class Transcription:
    """One stream of 16-bit audio, and its results in Deepgram's form.

    Words are given by the time at which audio arrives, and not by its length, since an agent may leave the
    silences out.
    """

    def __init__(self, utterances: Utterances, rate: int) -> None:
        self._utterances, self._rate = utterances, rate
        self._seconds = self._reported = self._settled = 0.0  # places in the stream
        self._loud_at: float | None = None  # also a place in the stream
        self._utterance: Utterance | None = None
        self._unsettled: list[Word] = []
        self._arrived = 0.0  # the time of the newest audio
        self._origin = math.inf  # the time of the stream's first sample, had it left nothing out

    def feed(self, pcm: bytes, now: float) -> dict[str, Any] | None:
        """Take audio that arrived at `now`, and return a result if one is due."""
        if self._utterance and now > self._utterance.end + LONGEST_DELAY_SECONDS:
            self._utterance = None
        is_waiting = self._utterance is None and self._loud_at is None
        if is_waiting and np.frombuffer(pcm, np.int16, len(pcm) // 2).max(initial=0) > LOUD_SAMPLE:
            self._loud_at, self._origin = self._seconds, math.inf
        self._seconds, self._arrived = self._seconds + len(pcm) / 2 / self._rate, now
        self._origin = min(self._origin, now - self._seconds)  # by the audio that was delayed least
        if self._seconds - self._reported < INTERIM_SECONDS:
            return None
        self._find_utterance()
        begun = [word for word in self._unsettled if word.start <= now]
        has_settled = bool(begun) and now - begun[-1].end >= SETTLING_SECONDS
        return self._result([word for word in begun if word.end <= now], is_final=has_settled)

    def finalize(self) -> dict[str, Any]:
        """Return the final result for the audio so far. A word that is more than half said is in it."""
        self._find_utterance()
        words = [word for word in self._unsettled if (word.start + word.end) / 2 <= self._arrived]
        return self._result(words, is_final=True) | {"from_finalize": True}

    def _find_utterance(self) -> None:
        if self._loud_at is not None:
            self._utterance, self._loud_at = self._utterances.heard_at(self._origin + self._loud_at), None
            if self._utterance:
                self._unsettled += [word for word in self._utterance.words if word.end > self._origin]

    def _result(self, words: list[Word], *, is_final: bool) -> dict[str, Any]:
        timed = [
            {
                "word": word.text,
                "start": max(word.start - self._arrived + self._seconds, 0),
                "end": max(min(word.end - self._arrived, 0) + self._seconds, 0),
                "confidence": CONFIDENCE,
            }
            for word in words
        ]
        best = {"transcript": " ".join(word.text for word in words), "confidence": CONFIDENCE, "words": timed}
        model = {"name": "scripted", "version": "1", "arch": "scripted"}
        result = {
            "type": "Results",
            "channel_index": [0, 1],
            "start": self._settled,
            "duration": self._seconds - self._settled,
            "is_final": is_final,
            "channel": {"alternatives": [best]},
            "metadata": {"request_id": "scripted", "model_uuid": "scripted", "model_info": model},
        }
        self._reported = self._seconds
        if is_final:
            self._settled, self._unsettled = self._seconds, self._unsettled[len(words) :]
        return result
