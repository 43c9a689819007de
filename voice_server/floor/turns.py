"""The floor's transitions when one side at most wants it: ending a turn, and choosing what comes next."""

from dataclasses import replace

from voice_server.floor import guesses
from voice_server.floor.actions import Action, Do, Phrase, Prepare, Release, ReopenTurn, Say, Transcribe
from voice_server.floor.state import (
    LATE_SECONDS,
    Floor,
    Press,
    Request,
    State,
    Step,
    Turn,
    cancel,
    end_turn,
    enter,
    new_voice,
    then,
)
from voice_server.journal.events import SayRequested, TextReceived
from voice_server.journal.steering import AnswerRequested

MURMUR_SECONDS = 0.75  # of wait still to come: the caller probably has more to say, and a murmur fits


def settle(floor: Floor, now: float, reason: str) -> Step:
    """Give the floor to whoever is waiting for it. No reply may be live, except a guess."""
    if (press := floor.next_press) and not (floor.turn and floor.turn.is_ending):
        # Its sound is only now let in, so a release counts from now.
        floor = under_button(replace(floor, next_press=None), Press(press.since, press.until and now))
        return then([press.listen], settle(floor, now, "pressed"))
    for request in floor.waiting:
        if is_pressing(request) or not floor.turn:
            floor = replace(floor, waiting=tuple(other for other in floor.waiting if other is not request))
            if isinstance(request, SayRequested):
                protected = request.urgent or not request.interruptible
                reason = "the author's words" if request.notice is None else "notice"
                return say(floor, request.text, reason, protected=protected, notice=request.notice)
            if isinstance(request, AnswerRequested):
                return answer(floor, "asked to answer")
            floor, ending = end_turn(replace(floor, owes_answer=True), request.text, "text", request.at)
            floor = replace(floor, turn=floor.turn and not_continuing(floor.turn))
            return then(ending, settle(floor, now, "typed turn"))
    if floor.turn and floor.turn.press:
        return _follow_button(floor, floor.turn, floor.turn.press, now, reason)
    if floor.turn and floor.talking:
        since = now if floor.unheard_since is None else floor.unheard_since
        floor = replace(floor, unheard_since=since)
        return enter(floor, State.CALLER, reason, since + floor.policy.longest_turn), []
    if floor.turn:
        floor = enter(floor, State.PAUSE, reason)
        return wait(floor, now) if floor.turn and floor.turn.transcript else (floor, [])
    if floor.owes_answer:
        return answer(floor, reason)
    timeout = floor.policy.idle_timeout
    due = None if timeout is None or floor.tasks or floor.away else max(floor.idle_since + timeout, now)
    return enter(replace(floor, unheard_since=None), State.IDLE, reason, due), []


def is_pressing(request: Request) -> bool:
    return isinstance(request, TextReceived) or (isinstance(request, SayRequested) and request.urgent)


def not_continuing(turn: Turn) -> Turn:
    """Part an open turn from the one that it would continue: only the newest can be reopened."""
    return turn if turn.reopened else replace(turn, earlier="")


def under_button(floor: Floor, press: Press) -> Floor:
    """Give the button the open turn, or else a new one."""
    turn = not_continuing(floor.turn) if floor.turn else Turn(floor.revision + 1, press.since, press.since)
    return replace(floor, turn=replace(turn, press=press), unheard_since=None, prompted=False)


def _follow_button(floor: Floor, turn: Turn, press: Press, now: float, reason: str) -> Step:
    if press.until is None:
        return enter(floor, State.CALLER, reason, max(press.since + floor.policy.longest_turn, now)), []
    floor = enter(floor, State.PAUSE, reason)
    if turn.failed:
        return replace(floor, turn=replace(turn, failed=False)), [Transcribe(floor.revision)]
    if floor.revision >= turn.first_revision and not turn.transcript:
        return floor, []
    if turn.transcript and (turn.reopened or _words_of(turn)):
        return wait(floor, now)
    over = press.until + LATE_SECONDS
    return (replace(floor, due=over), []) if now < over else drop(floor, now, "no words")


def wait(floor: Floor, now: float) -> Step:
    """Wait out a pause whose words are known: prepare the reply shortly before the end, then release it."""
    turn, policy = floor.turn, floor.policy
    assert turn and turn.transcript
    if not (heard := _words_of(turn)) and not turn.reopened:
        return drop(floor, now, turn.transcript.intent)
    if turn.earlier and not turn.reopened:
        again = replace(turn, reopened=True, began=floor.last_turn_began)
        return then([ReopenTurn(floor.turns)], wait(replace(floor, turn=again, turns=floor.turns - 1), now))
    text = f"{turn.earlier} {heard}".strip()
    floor, actions = guesses.drop_unless_for(floor, text)
    if actions:
        return then(actions, wait(floor, now))
    end, over = _ends_of_wait(floor, turn, turn.transcript.doubt)
    if now >= over and floor.audio_is_delayed and not turn.overdue:
        return replace(floor, due=None), []
    if turn.overdue or now >= over:
        return _finish(floor, turn, text, now)
    if floor.voice or not floor.rules.answers:
        return replace(floor, due=over), []
    if policy.murmur_every and now - turn.since >= policy.murmur_every and end - now >= MURMUR_SECONDS:
        return then([Do.MURMUR], wait(replace(floor, turn=replace(turn, since=now)), now))
    if not _is_worth_a_guess(floor, turn):
        return replace(floor, due=over), []
    if now < end - policy.lead:
        return replace(floor, due=end - policy.lead), []
    return guesses.prepare(replace(floor, due=over, turn=replace(turn, guessed=True)), text)


def _words_of(turn: Turn) -> str:
    """Return the final transcript's words, if they are meant for the agent."""
    heard = turn.transcript
    is_meant = heard and (heard.intent == "turn" or (turn.press and heard.intent != "no words"))
    return heard.text if heard and is_meant else ""


def _ends_of_wait(floor: Floor, turn: Turn, doubt: float) -> tuple[float, float]:
    """Return when the reply should be ready, and when this pause ends the turn.

    They differ because a recogniser's signal may come at any time before its time-out.
    """
    if turn.released_at is not None:
        return turn.released_at, turn.released_at + LATE_SECONDS
    rules, least = floor.rules, floor.least_wait
    likely = rules.silence or floor.policy.wait(doubt, turn.breath, rules.patience)
    silence = likely if rules.silence or turn.judged_wait is None else turn.judged_wait
    return floor.silent_since + max(min(likely, silence), least), floor.silent_since + max(silence, least)


def _is_worth_a_guess(floor: Floor, turn: Turn) -> bool:
    """Return whether to ask before the turn ends. Under a long wait, one wasted request is enough."""
    policy = floor.policy
    if turn.press:
        return policy.works_early and not floor.next_press
    return not (turn.guessed and floor.least_wait > policy.longest_wait)


def _finish(floor: Floor, turn: Turn, text: str, now: float) -> Step:
    """End the spoken turn, and answer it unless something else comes first."""
    floor = replace(floor, last_turn_wait=floor.least_wait)
    floor, ending = end_turn(close_turn(floor, now), text, "speech", turn.began)
    reason = "turn too long" if turn.overdue else "turn over"
    if floor.rules.answers and not floor.next_press:
        return then(ending, answer(floor, reason, "" if turn.press else text, protected=turn.overdue))
    owes_answer = floor.owes_answer or floor.rules.answers
    floor, actions = cancel(replace(floor, idle_since=now, owes_answer=owes_answer))
    return then(actions + ending, settle(floor, now, reason))


def drop(floor: Floor, now: float, reason: str) -> Step:
    """Forget the open turn, and any guess at it."""
    floor, actions = cancel(close_turn(floor, now))
    return then([*actions, Do.DROP_TURN], settle(floor, now, reason))


def close_turn(floor: Floor, now: float) -> Floor:
    """Close the open turn. Sound that is still going on opens the next, and counts from the same start."""
    if floor.policy.manual or (floor.turn and floor.turn.press):  # which the listener stops hearing
        return replace(floor, turn=None, talking=False, idle_since=now)
    began = floor.turn.began if floor.turn else now
    return replace(floor, turn=Turn(floor.revision, began, now) if floor.talking else None)


def insist(floor: Floor) -> Step:
    """End a turn that has gone on too long. A television never stops for an answer."""
    assert floor.turn
    floor = replace(floor, turn=replace(floor.turn, overdue=True), unheard_since=None)
    return enter(floor, State.PAUSE, "turn too long"), [Transcribe(floor.revision)]


def answer(floor: Floor, reason: str, spoken_turn: str = "", *, protected: bool = False) -> Step:
    """Release the prepared reply, or else a new one."""
    actions: list[Action] = []
    if not (voice := floor.voice):
        floor, voice = new_voice(floor)
        actions.append(Prepare(voice.number, ""))
    voice = replace(voice, answers=spoken_turn, protected=protected or not floor.rules.yields)
    waiting = tuple(request for request in floor.waiting if not isinstance(request, AnswerRequested))
    floor = replace(floor, voice=voice, owes_answer=True, waiting=waiting)
    return enter(floor, State.THINKING, reason), [*actions, Release(voice.number)]


def say(
    floor: Floor, words: str | Phrase, reason: str, *, protected: bool = False, notice: int | None = None
) -> Step:
    """Replace the live reply, if any, by fixed words."""
    floor, actions = cancel(floor)
    floor, voice = new_voice(floor, words)
    floor = replace(floor, voice=replace(voice, protected=protected or not floor.rules.yields))
    return enter(floor, State.THINKING, reason), [*actions, Say(voice.number, words, notice)]
