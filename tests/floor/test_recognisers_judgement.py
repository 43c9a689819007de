"""How the floor waits when a recogniser ends turns by itself."""

from dataclasses import replace

import pytest

from voice_server.floor.actions import EndTurn, Prepare, Release
from voice_server.floor.floor import step
from voice_server.floor.policy import Policy
from voice_server.floor.state import Floor, State
from voice_server.journal.events import EndOfTurnJudged, SpeechPaused, SpeechStarted, TimerFired, Transcript
from voice_server.journal.steering import TurnRules

POLICY = Policy(0.5, 1.0, keeps_guesses=True)


def after(floor, *events):
    actions = []
    for event in events:
        floor, more = step(floor, event)
        actions += more
    return floor, actions


def paused(policy=POLICY, *before):
    return after(Floor(policy), *before, SpeechStarted(1, 9.0, at=9.0), SpeechPaused(1, 10.0, at=10.1))[0]


def judged(wait, at, doubt=0.0, revision=1):
    return EndOfTurnJudged(revision, wait, at=at), Transcript(revision, "Words", True, doubt=doubt, at=at)


def test_the_signal_ends_the_turn_at_once_whatever_the_doubt():
    assert EndTurn(1, "Words", "speech") in after(paused(), *judged(0, 10.25, doubt=2.0))[1]


def test_the_reply_is_prepared_while_the_signal_is_awaited_and_is_used_when_it_comes():
    floor, actions = after(paused(), *judged(3, 10.2))
    assert actions == [Prepare(1, "Words")] and floor.due == 13
    assert after(floor, *judged(0, 11.5))[1] == [EndTurn(1, "Words", "speech"), Release(1)]


def test_without_the_signal_the_time_out_ends_it():
    floor, _ = after(paused(), *judged(3, 10.2))
    assert after(floor, TimerFired(13, at=13))[0].state is State.THINKING


def test_a_judgement_is_of_one_pause_only():
    floor, _ = after(paused(), *judged(3, 10.2), SpeechStarted(2, 11, at=11), SpeechPaused(2, 12, at=12.1))
    floor, _ = after(floor, EndOfTurnJudged(1, 0, at=12.2), Transcript(2, "More", True, at=12.2))
    assert (floor.state, floor.due) == (State.PAUSE, 12.5)


@pytest.mark.parametrize("wait", [0, 3])
def test_a_fixed_silence_stands(wait):
    cascade, clients = paused(replace(POLICY, works_early=False)), paused(POLICY, TurnRules(silence=0.5))
    assert [after(floor, *judged(wait, 10.2))[0].due for floor in (cascade, clients)] == [10.5, 10.5]


@pytest.mark.parametrize("rules", [TurnRules(), TurnRules(silence=0.2), TurnRules(patience=0.5)])
def test_neither_the_signal_nor_a_client_undercuts_the_agents_least_wait(rules):
    floor, actions = after(paused(replace(POLICY, least_wait=4), rules), *judged(0, 10.2))
    assert (actions, floor.due) == ([], 13.4)
    floor, actions = after(floor, TimerFired(13.4, at=13.4))
    assert (actions, floor.due) == ([Prepare(1, "Words")], 14)


def test_a_stable_partial_starts_no_guess_under_a_long_wait():
    said = SpeechStarted(1, 9.0, at=9.0), Transcript(1, "Words", False, stable=True, at=10)
    assert after(Floor(POLICY), *said)[1] == [Prepare(1, "Words")]
    assert after(Floor(replace(POLICY, least_wait=4)), *said)[1] == []
