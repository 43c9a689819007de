"""Reads the caller: keeps what is known of them and of the open turn, and says what their words amount to."""

from collections import deque
from dataclasses import replace

from voice_server.audio.frames import Samples
from voice_server.call.call import Call
from voice_server.engines.protocols import Words
from voice_server.journal.events import Intent

from . import end_of_turn
from .intent import Backdrop, intent_of
from .turn_sound import TurnSound

ECHO_SECONDS = 0.5
WORDS_BEFORE, WORDS_AHEAD = 3, 2  # around the playout's position, in which a question counts as just asked
ECHO_WORDS = 6
MID_DICTATION = 3.5  # as a doubt, which by default is a wait of 2.4 s
PAUSE_SECONDS = (0.25, 1.6)  # a longer one was the end of a turn


class Judge:
    """Without `duplex`, any words are a turn."""

    def __init__(self, call: Call, *, duplex: bool) -> None:
        self._call, self._duplex = call, duplex
        self._sound: TurnSound | None = None
        self._backdrop = Backdrop()
        self._words_at_onset: int | None = None
        self._claimed = False
        self._pauses: deque[float] = deque(maxlen=6)
        self._silent_since: float | None = None  # after words that were a turn
        self._caller_db: float | None = None

    def speech_started(self, since: float) -> None:
        playout = self._call.playout
        if (
            self._silent_since is not None
            and playout.sounded_at > self._silent_since
            and not playout.speaking
        ):
            self._silent_since = None  # the caller was listening to a whole reply, not pausing
        if (
            self._silent_since is not None
            and PAUSE_SECONDS[0] <= since - self._silent_since <= PAUSE_SECONDS[1]
        ):
            self._pauses.append(since - self._silent_since)
        self._silent_since = None
        if self._sound:
            self._sound.resume(since)
        else:
            self._open_turn(since)

    def speech_paused(self, since: float) -> None:
        if self._sound:
            self._sound.pause(since)
            self._silent_since = None if self._backdrop.talking and not self._claimed else since

    def add(self, window: Samples, chance: float) -> None:
        if self._sound:
            self._sound.add(window, chance)

    def close_turn(self, *, more: bool) -> None:
        """With `more`, sound that belongs to the next turn has already begun."""
        if (sound := self._sound) and self._claimed:
            self._caller_db = (
                sound.peak_db if self._caller_db is None else min(sound.peak_db, self._caller_db + 3)
            )
        self._sound = None
        if more:
            self._open_turn(sound.stretch_since if sound else self._call.journal.now())

    def intent(self, words: Words) -> Intent:
        if not self._sound or not words.text:
            return "no words"
        intent = (
            "turn"
            if self._claimed
            else intent_of(words, self._sound, self._backdrop_now(), self._call.tongue.heard)
        )
        self._claimed = intent == "turn"
        return intent

    async def detect_end(self) -> float | None:
        """The optional turn detector's chance that the turn is over."""
        if not (detector := self._call.engines.turn_detector) or not self._sound:
            return None
        try:
            return await detector.finished(self._sound.audio())
        except Exception as error:
            self._call.report("turn detector", error)
            return None

    def doubt(self, words: Words, detected: float | None) -> float:
        if not self._sound or not words.text:
            return 0.0
        if is_whole := self._call.dictation.is_whole:
            lone_word = words.text.strip(
                ".!?"
            ).isalpha()  # "Yes" is often followed by "that's right", or "but"
            return float(lone_word) if is_whole(words.text) else MID_DICTATION
        chance = end_of_turn.chance(end_of_turn.features(words, self._sound, detected))
        said = [m["content"] for m in self._call.history.messages[-1:] if m["role"] == "assistant"]
        return end_of_turn.doubt(
            words.text, chance, self._pauses, "".join(said)[-120:], self._call.tongue.heard.code
        )

    def _open_turn(self, since: float) -> None:
        playout = self._call.playout
        self._sound, self._claimed, self._words_at_onset = TurnSound(since), False, None
        self._backdrop = Backdrop(caller_db=self._caller_db)
        if (
            self._duplex
            and playout.latest
            and (playout.speaking or since - playout.sounded_at < ECHO_SECONDS)
        ):
            self._words_at_onset = playout.latest.words_played
            self._backdrop = replace(self._backdrop, talking=playout.speaking)

    def _backdrop_now(self) -> Backdrop:
        if (onset := self._words_at_onset) is None or not (utterance := self._call.playout.latest):
            return self._backdrop
        ahead = utterance.words_played + WORDS_AHEAD
        asked = any("?" in word for word in utterance.words[max(onset - WORDS_BEFORE, 0) : ahead])
        return replace(
            self._backdrop, asked=asked, echoing=utterance.words[max(onset - ECHO_WORDS, 0) : ahead]
        )
