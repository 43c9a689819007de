"""Scores each of one caller's pauses, with what the call knows."""

import asyncio
from collections import deque

from voice_server.audio.playout import Playout
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.conversation.dictation import Dictation
from voice_server.conversation.history import History
from voice_server.engines.protocols import Words
from voice_server.engines.quick import in_time
from voice_server.journal.sink import EventSink
from voice_server.listening.activity import TurnSound
from voice_server.listening.end_of_turn import features

MID_DICTATION = 4.2  # as a doubt, which by default is a wait of 2.4 s
PAUSE_SECONDS = (0.25, 1.6)  # a longer one was the end of a turn


class TurnPredictor:
    """Gives each final transcript its doubt, and remembers how this caller pauses in mid-turn."""

    def __init__(
        self, events: EventSink, active: ActiveAgent, dictation: Dictation, history: History, playout: Playout
    ) -> None:
        self._events, self._active, self._dictation = events, active, dictation
        self._history, self._playout = history, playout
        self._pauses: deque[float] = deque(maxlen=6)
        self._silent_since: float | None = None

    def turn_paused(self, since: float) -> None:
        self._silent_since = since

    def speech_started(self, since: float) -> None:
        silent_since, self._silent_since = self._silent_since, None
        if silent_since is None or (self._playout.sounded_at > silent_since and not self._playout.speaking):
            return  # the caller was listening to a whole reply, not pausing
        if PAUSE_SECONDS[0] <= since - silent_since <= PAUSE_SECONDS[1]:
            self._pauses.append(since - silent_since)

    async def detect_end(self, sound: TurnSound) -> float | None:
        """Return the optional turn detector's chance that the turn is over."""
        if not (detector := self._active.engines.turn_detector):
            return None
        try:
            return await in_time(detector.finished(sound.audio()))
        except Exception as error:
            self._events.report("turn detector", error)
            return None

    async def doubt(self, words: Words, sound: TurnSound, detected: float | None = None) -> float:
        """Return 0 if the turn is surely over, 1 if it surely is not, and more in mid-dictation."""
        if not words.text:
            return 0.0
        if is_whole := self._dictation.is_whole:
            if not await asyncio.to_thread(is_whole, words.text):  # parsing a date can take half a second
                return MID_DICTATION
            return float(words.text.strip(".!?").isalpha())  # a lone "yes" is often followed by "but"
        newest = next(self._history.newest_messages, None)
        said = newest["content"][-120:] if newest and newest["role"] == "assistant" else ""
        language = self._active.language.heard.code
        found = features.features(words, sound, detected, said, language)
        fit = features.FITTED["variants"][features.variant(found)]
        odds = features.log_odds(found, fit["weights"])
        return features.doubt(
            words.text, odds, fit["curve"], self._pauses, said, language, in_noise=sound.hides_breaths
        )
