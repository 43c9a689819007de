"""The machine that decides who may speak. It has no I/O and no clock, so a journal replays through it."""

from collections.abc import Iterable
from dataclasses import replace

from voice_server.floor import button, guesses, overlap, requests, turns
from voice_server.floor.actions import Do, Phrase, Transcribe
from voice_server.floor.policy import Policy
from voice_server.floor.state import CALLERS, Floor, State, Step, Turn, Voice, cancel, enter, then
from voice_server.journal import events, steering


def step(floor: Floor, event: events.Event) -> Step:
    """Return the floor after an event, and the actions to perform, in order."""
    voice = floor.voice
    match event:
        case events.SpeechStarted():
            return _speech_started(floor, event)
        case events.SpeechPaused(revision=floor.revision) if floor.talking:
            return _speech_paused(replace(floor, talking=False, silent_since=event.since))
        case events.AudioDelayed():
            floor = replace(floor, audio_is_delayed=event.is_delayed)
            is_waiting = floor.state is State.PAUSE and floor.turn and floor.turn.transcript
            return (
                turns.settle(floor, event.at, floor.reason) if is_waiting and not floor.due else (floor, [])
            )
        case events.Transcript() if floor.turn and event.revision >= floor.turn.first_revision:
            return _transcript(floor, floor.turn, event)
        case events.BreathHeard(revision=floor.revision) if floor.turn:
            return replace(floor, turn=replace(floor.turn, breath=event.at - floor.silent_since)), []
        case events.EndOfTurnJudged(revision=floor.revision) if floor.turn and floor.policy.works_early:
            return replace(floor, turn=replace(floor.turn, judged_wait=event.wait)), []
        case events.InterruptionSuspected(revision=floor.revision) if floor.state is State.DUCKED:
            return enter(floor, State.HELD, "first words"), [Do.HOLD]
        case events.TranscriptFailed() if floor.turn and _is_awaited(floor, floor.turn, event.revision):
            return _transcript_failed(floor, floor.turn, event.at)
        case events.TimerFired(due=floor.due):
            return _timer(replace(floor, due=None), max(event.at, event.due))
        case events.SayRequested(notice=int(), urgent=False, queued=False) if floor.state is not State.IDLE:
            return floor, []
        case events.TaskChanged():
            tasks = floor.tasks | {event.task} if event.status == "working" else floor.tasks - {event.task}
            return requests.note_activity(replace(floor, tasks=tasks), event.at)
        case events.LineChanged():
            return requests.note_activity(replace(floor, away=bool(event.away)), event.at)
        case events.TextReceived() | events.SayRequested() | steering.AnswerRequested():
            return (floor, []) if floor.is_full else requests.queue(floor, event)
        case events.KeysPressed():
            return requests.press_key(floor, event.at)
        case steering.ModelSpoke() if not (voice or floor.guards_turn):
            return requests.follow_model(floor, event.at)
        case steering.HushRequested():
            return requests.hush(floor, event.at)
        case steering.TurnStartRequested():
            return button.press(floor, event.at)
        case steering.TurnEndRequested():
            return button.release(floor, event.at)
        case steering.DiscardRequested() if floor.turn or floor.next_press:
            return requests.discard_turn(floor, event.at)
        case steering.TurnRules():
            return replace(floor, rules=event), []
        case events.PolicyChosen():
            return requests.change_policy(floor, Policy(**event.policy), event.at)
        case events.ReplyStarted() if voice and voice.number == event.reply:
            owes_answer = floor.owes_answer and voice.words is not None
            floor = replace(floor, voice=replace(voice, started=event.at), owes_answer=owes_answer)
            return enter(floor, State.AGENT, "first audio") if floor.state is State.THINKING else floor, []
        case events.ReplyEnded() if voice and voice.number == event.reply:
            return _reply_ended(floor, voice, event.at)
        case events.CallConnected() if floor.state is State.IDLE:
            return turns.settle(replace(floor, idle_since=event.at), event.at, floor.reason)
    return floor, []


def decision(before: Floor, after: Floor) -> events.FloorChanged | None:
    """Return the `floor` event for a step, if it changed the state or released a reply or the button."""
    changed = after.state is not before.state or (
        after.state is State.THINKING and after.replies != before.replies
    )
    released_at = after.turn and after.turn.released_at
    changed |= released_at is not None and released_at != (before.turn and before.turn.released_at)
    return events.FloorChanged(after.state, after.reason) if changed else None


def replay(journal: Iterable[events.Event]) -> list[events.FloorChanged]:
    """Return the decisions that a call's events lead to, under the policies that its journal names."""
    journal = list(journal)
    policy = next(event.policy for event in journal if isinstance(event, events.PolicyChosen))
    floor, decisions = Floor(Policy(**policy)), []
    for event in journal:
        before, (floor, _) = floor, step(floor, event)
        if decided := decision(before, floor):
            decisions.append(replace(decided, at=event.at))
    return decisions


def _speech_started(floor: Floor, event: events.SpeechStarted) -> Step:
    turn = (
        replace(floor.turn, transcript=None, breath=None, judged_wait=None, failed=False)
        if floor.turn
        else Turn(event.revision, event.since, event.since)
    )
    floor = replace(floor, revision=event.revision, talking=True, turn=turn)
    if turn.overdue:
        return floor, []
    if floor.state not in CALLERS:
        return overlap.begin(floor, event)
    floor, actions = (floor, []) if floor.policy.keeps_guesses else cancel(floor)
    floor, more = turns.settle(floor, event.since, "speech")
    return guesses.keep_briefly(floor, event.at), actions + more


def _speech_paused(floor: Floor) -> Step:
    if floor.turn and floor.turn.overdue:
        return floor, []
    if floor.state is State.CALLER and not (floor.turn and floor.turn.press):
        if not floor.policy.works_early:
            due = floor.silent_since + floor.policy.silence_before_recognition
            return enter(floor, State.PAUSE, "silence", due), []
        floor = enter(floor, State.PAUSE, "silence")
    if floor.state is State.DUCKED and floor.turn:
        floor = replace(floor, due=floor.turn.since + floor.policy.hold_after + floor.policy.verdict_time)
    return floor, [Transcribe(floor.revision)]


def _is_awaited(floor: Floor, turn: Turn, revision: int) -> bool:
    return turn.overdue or (revision == floor.revision and not floor.talking)


def _transcript(floor: Floor, turn: Turn, event: events.Transcript) -> Step:
    complete = event.final and _is_awaited(floor, turn, event.revision)
    if complete:
        floor = replace(floor, turn=replace(turn, transcript=event))
    if complete and floor.voice and floor.voice.outran_turn:
        return requests.end_outrun_turn(floor, event.at)
    if floor.state not in CALLERS:
        return overlap.judge(floor, event)
    if turn.press and complete:
        return turns.settle(floor, event.at, floor.reason)
    return turns.wait(floor, event.at) if complete else _guess_early(floor, turn, event)


def _guess_early(floor: Floor, turn: Turn, event: events.Transcript) -> Step:
    """Prepare a reply to a stable partial that seems to be a whole turn."""
    is_whole = event.stable and event.intent == "turn" and event.doubt <= guesses.MOST_DOUBT
    is_wanted = floor.policy.keeps_guesses and floor.rules.answers and not (turn.earlier or turn.overdue)
    may_end_soon = turn.is_ending if turn.press else floor.least_wait <= floor.policy.lead
    if not (is_whole and is_wanted and may_end_soon) or turn.transcript or event.revision != floor.revision:
        return floor, []
    floor, actions = guesses.drop_unless_for(floor, event.text)
    floor, more = (floor, []) if floor.voice else guesses.prepare(floor, event.text)
    return guesses.keep_briefly(floor, event.at), actions + more


def _transcript_failed(floor: Floor, turn: Turn, now: float) -> Step:
    """Apologise, unless the turn cannot be over yet: then its words are asked for again when it can."""
    if turn.press and (turn.is_held or floor.state not in CALLERS):
        return replace(floor, turn=replace(turn, failed=True)), []
    if floor.voice and floor.voice.protected:
        return overlap.dismiss(floor, now, "recognition failed")
    if floor.next_press:
        return turns.drop(floor, now, "recognition failed")
    soonest = floor.silent_since + floor.least_wait
    if floor.state is State.PAUSE and not turn.is_ending and now < soonest:
        return replace(floor, due=soonest), []
    floor = replace(turns.close_turn(floor, now), owes_answer=False)
    return then([Do.DROP_TURN], turns.say(floor, Phrase.APOLOGY, "recognition failed"))


def _reply_ended(floor: Floor, voice: Voice, now: float) -> Step:
    if voice.words is Phrase.GOODBYE and not floor.turn and not floor.waiting:
        return enter(replace(floor, voice=None), State.IDLE, "goodbye"), [Do.HANG_UP]
    owes_answer = floor.owes_answer and voice.words is not None
    floor = replace(floor, voice=None, owes_answer=owes_answer, unheard_since=None, idle_since=now)
    # The hold may have come just after the last frame, and must not pass to the next reply.
    return then([Do.RESUME] if floor.state is State.HELD else [], turns.settle(floor, now, "reply finished"))


def _timer(floor: Floor, now: float) -> Step:
    match floor.state:
        case State.IDLE:
            phrase = Phrase.GOODBYE if floor.prompted else Phrase.IDLE_PROMPT
            return turns.say(replace(floor, prompted=True), phrase, "nobody speaks")
        case State.CALLER if floor.turn and floor.turn.is_held:
            return button.release(floor, now, steering.HELD_TOO_LONG)
        case State.PAUSE if floor.turn and floor.turn.press:
            return turns.settle(floor, now, floor.reason)
        case State.CALLER if floor.voice:
            floor, actions = cancel(floor)
            return then(actions, turns.settle(floor, now, floor.reason))
        case State.CALLER:
            return turns.insist(floor)
        case State.PAUSE if floor.turn and floor.turn.transcript:
            return turns.wait(floor, now)
        case State.PAUSE:
            return floor, [Transcribe(floor.revision)]
        case _:
            return enter(floor, State.HELD, "undecided"), [Do.HOLD]
