"""The floor's transitions for a guess: a reply that is prepared before the caller's turn has ended."""

from dataclasses import replace

from voice_server.floor.actions import Prepare
from voice_server.floor.state import Floor, Step, cancel, new_voice

KEPT_SECONDS = 0.3  # of further sound, which may be only a last consonant or a breath
MOST_DOUBT = 0.6  # of a stable partial that is worth a request
STOPS = ".,!…。，！"


def prepare(floor: Floor, text: str) -> Step:
    floor, voice = new_voice(floor)
    return replace(floor, voice=replace(voice, guess=text)), [Prepare(voice.number, text)]


def drop_unless_for(floor: Floor, text: str) -> Step:
    """Cancel the guess, unless it answers words that mean the same as these."""
    return cancel(floor) if floor.voice and not mean_the_same(floor.voice.guess, text) else (floor, [])


def keep_briefly(floor: Floor, now: float) -> Floor:
    """Set the timer that cancels a guess, if there is one and the caller is talking."""
    if not floor.voice or not floor.talking or floor.due is None:
        return floor
    return replace(floor, due=min(floor.due, now + KEPT_SECONDS))


def mean_the_same(one: str, other: str) -> bool:
    """Return whether two transcripts differ only in case, or in a last stop. "No, more" is not "no more"."""
    return one.casefold().rstrip(STOPS) == other.casefold().rstrip(STOPS)
