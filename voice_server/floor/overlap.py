"""The floor's transitions when the caller makes a sound while a reply is released."""

from dataclasses import replace

from voice_server.floor.actions import Do
from voice_server.floor.state import Floor, State, Step, cancel, enter, then
from voice_server.floor.turns import close_turn, settle
from voice_server.journal.events import SpeechStarted, Transcript

HAD_ITS_SAY_SECONDS = 2.0
GO_ON_AFTER_SECONDS = 1.0  # of a sound that goes on and on, and is no bid for the floor


def begin(floor: Floor, event: SpeechStarted) -> Step:
    """Duck, hold or stop the reply at the caller's first sound."""
    voice, turn, policy = floor.voice, floor.turn, floor.policy
    assert voice and turn
    if voice.protected or floor.state in (State.DUCKED, State.HELD):
        return floor, []
    collided = voice.started is None or event.since < voice.started + policy.give_way
    if collided and not turn.reopened:
        floor = replace(floor, turn=replace(turn, earlier=voice.answers))
    if not policy.duplex:
        return yield_floor(floor, event.at, "speech")
    if voice.started is None or (collided and voice.answers):
        return enter(floor, State.HELD, "giving way"), [Do.HOLD]
    return enter(floor, State.DUCKED, "speech", event.since + policy.hold_after), [Do.DUCK]


def judge(floor: Floor, event: Transcript) -> Step:
    """Yield to words that are a turn, and go on over those that are not."""
    assert floor.voice and floor.turn
    if floor.turn.press:  # only protected words go on under the button
        return floor, []
    if event.intent == "turn" or floor.turn.reopened:
        return (floor, []) if floor.voice.protected else yield_floor(floor, event.at, "interruption")
    if floor.turn.transcript:
        return dismiss(floor, event.at, event.intent)
    if event.intent == "backchannel" and event.revision != floor.revision:
        return floor, []  # the caller has said more since, as in "yeah, but"
    if event.at - floor.turn.since >= GO_ON_AFTER_SECONDS and floor.talking:
        return go_on(floor, event.intent)
    return floor, []


def dismiss(floor: Floor, now: float, reason: str) -> Step:
    """Drop the open turn, and resume the reply."""
    return then([Do.DROP_TURN], go_on(close_turn(floor, now), reason))


def go_on(floor: Floor, reason: str) -> Step:
    assert floor.voice
    if floor.state not in (State.DUCKED, State.HELD):
        return floor, []
    return enter(floor, State.THINKING if floor.voice.started is None else State.AGENT, reason), [Do.RESUME]


def yield_floor(floor: Floor, now: float, reason: str) -> Step:
    """Cancel the reply, and give the floor to the caller."""
    assert floor.voice and floor.turn
    if (started := floor.voice.started) is not None:
        had_its_say = floor.turn.since - started >= HAD_ITS_SAY_SECONDS
        floor = replace(floor, idle_since=now, unheard_since=None if had_its_say else floor.unheard_since)
    floor, actions = cancel(floor)
    return then(actions, settle(floor, now, reason))
