"""The floor's transitions for inputs other than speech: words to say, typing, keys and a client's orders."""

from dataclasses import replace

from voice_server.floor import overlap, turns
from voice_server.floor.actions import Do, Transcribe
from voice_server.floor.policy import Policy
from voice_server.floor.state import CALLERS, Floor, Request, State, Step, cancel, end_turn, then
from voice_server.journal.events import SayRequested
from voice_server.journal.steering import AnswerRequested


def queue(floor: Floor, request: Request) -> Step:
    """Add a request to those waiting, and serve it now if it may take the floor."""
    floor, voice = replace(floor, waiting=(*floor.waiting, request)), floor.voice
    if isinstance(request, AnswerRequested):  # a guess was made without what led to this
        goes_first = floor.state in CALLERS and voice is not None
    elif isinstance(request, SayRequested) and request.follows_answer:
        goes_first = False
    else:  # the author's words go ahead of an answer that has not begun, so "one moment" is said in time
        goes_first = floor.state is State.THINKING and voice is not None and voice.words is None
    busy = (voice and voice.protected) or (floor.turn and floor.turn.overdue)
    if busy or not (turns.is_pressing(request) or goes_first or floor.state is State.IDLE):
        return floor, []
    floor, actions = cancel(floor)
    if floor.owes_transcript:
        actions.append(Transcribe(floor.revision))
    return then(actions, turns.settle(floor, request.at, "request"))


def press_key(floor: Floor, now: float) -> Step:
    """Stop the agent for a key. An answer that has not begun stays: its hook may be collecting keys."""
    voice = floor.voice
    if voice and not voice.protected and (voice.started is not None or voice.words is not None):
        return _stop(floor, now, "key")
    return note_activity(floor, now)


def follow_model(floor: Floor, now: float) -> Step:
    """Give the floor to a full-duplex model that has begun to speak. It alone decides when to stop."""
    floor, ending = end_outrun_turn(floor, now)
    floor, actions = turns.answer(floor, "the model speaks", protected=True)
    assert floor.voice
    outran = floor.turn is not None and not floor.talking
    return replace(floor, voice=replace(floor.voice, outran_turn=outran)), ending + actions


def end_outrun_turn(floor: Floor, now: float) -> Step:
    """End the turn that such a model is already answering, once its words are known."""
    if not (turn := floor.turn) or not (heard := turn.transcript):
        return floor, []
    voice = floor.voice and replace(floor.voice, outran_turn=False)
    floor = replace(turns.close_turn(floor, now), voice=voice, prompted=False)
    is_turn = heard.text and heard.intent == "turn"
    return end_turn(floor, heard.text, "speech", turn.began) if is_turn else (floor, [Do.DROP_TURN])


def hush(floor: Floor, now: float) -> Step:
    if floor.state in CALLERS:
        return floor, []
    return _stop(replace(floor, owes_answer=False), now, "asked to stop")


def discard_turn(floor: Floor, now: float) -> Step:
    if floor.next_press:
        return replace(floor, next_press=None), []
    if floor.state not in CALLERS:
        return overlap.dismiss(floor, now, "discarded")
    return turns.drop(floor, now, "discarded")


def change_policy(floor: Floor, policy: Policy, now: float) -> Step:
    """Take up another policy, and work out again whatever wait is running."""
    if policy == floor.policy:
        return floor, []
    floor = replace(floor, policy=policy)
    if floor.owes_transcript:
        floor = replace(floor, due=max(floor.silent_since + policy.silence_before_recognition, now))
    elif floor.state in CALLERS and floor.reason != "goodbye" and not (floor.turn and floor.turn.overdue):
        floor, actions = cancel(floor)  # a guess was made for the agent as it was
        return then([Do.FOLLOW_POLICY, *actions], turns.settle(floor, now, floor.reason))
    return floor, [Do.FOLLOW_POLICY]


def note_activity(floor: Floor, now: float) -> Step:
    """Restart the idle time-out."""
    floor = replace(floor, idle_since=now, prompted=False)
    return turns.settle(floor, now, floor.reason) if floor.state is State.IDLE else (floor, [])


def _stop(floor: Floor, now: float, reason: str) -> Step:
    floor, actions = cancel(replace(floor, idle_since=now, prompted=False))
    return then(actions, turns.settle(floor, now, reason))
