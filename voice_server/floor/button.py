"""The floor's transitions for push-to-talk, where the caller says when a turn starts and ends."""

from dataclasses import replace

from voice_server.floor import turns
from voice_server.floor.actions import Action, Listen, Transcribe
from voice_server.floor.state import CALLERS, Floor, Press, Step, cancel, then
from voice_server.journal.steering import RELEASED


def press(floor: Floor, now: float) -> Step:
    """Stop the agent, and open a turn that no pause ends. It waits for one that is still being ended."""
    turn = floor.turn
    if floor.next_press:
        return replace(floor, next_press=Press(floor.next_press.since)), []
    if turn and turn.is_held:
        return floor, []
    if turn and turn.is_ending:
        floor, last = replace(floor, next_press=Press(now)), turn.press
        return floor, [Listen(last.listen.since, min(last.listen.until, now))] if last else []
    return _take(floor, Press(now), now, "pressed")


def release(floor: Floor, now: float, reason: str = RELEASED) -> Step:
    """End the open turn as soon as its words are known, whether or not the button began it."""
    if waiting := floor.next_press:
        return replace(floor, next_press=Press(waiting.since, waiting.until or now)), []
    if not (turn := floor.turn) or turn.is_ending:
        return floor, []
    return _take(floor, Press(turn.press.since if turn.press else now, now), now, reason)


def _take(floor: Floor, press: Press, now: float, reason: str) -> Step:
    """Put the open turn, or a new one, under the button."""
    owed: list[Action] = [Transcribe(floor.revision)] if floor.owes_transcript else []
    floor, voice = turns.under_button(floor, press), floor.voice
    actions = [press.listen, *owed]
    # An answer that is protected only from a television, or by a model that holds the floor, does stop.
    if voice and voice.protected and (voice.words is not None or not floor.rules.yields):
        return replace(floor, reason=reason), actions
    if floor.state not in CALLERS or press.until is None:
        floor, stopping = cancel(floor)
        actions = stopping + actions
    return then(actions, turns.settle(floor, now, reason))
