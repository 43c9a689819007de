"""Each check notices the fault that it is for, when that is put into the record of a sound run."""

import logging
from copy import copy, deepcopy
from dataclasses import replace
from types import SimpleNamespace

import pytest

from simulation.call_checks import CALL_CHECKS, of_type
from simulation.first_seeds import SEEDS, run_of
from simulation.server_checks import SERVER_CHECKS, acknowledged_tasks
from simulation.verdict import broken_in, judge
from voice_server.journal import events


def record_of(run):
    """Return a copy of a run's record that may be changed."""
    world = SimpleNamespace(**vars(run))
    world.tables, world.log, world.in_use = deepcopy(run.tables), [], copy(run.in_use)
    world.shop = SimpleNamespace(effects=[*run.shop.effects], ended=copy(run.shop.ended))
    world.callers = [SimpleNamespace(**vars(caller), journal=[*caller.journal]) for caller in run.callers]
    world.healthy = next((caller for caller in world.callers if caller.is_healthy), world.callers[0])
    return world


def change(world, kind, **fields):
    for caller in world.callers:
        caller.journal = [replace(each, **fields) if each.type == kind else each for each in caller.journal]


def drop(world, *kinds):
    for caller in world.callers:
        caller.journal = [event for event in caller.journal if event.type not in kinds]


def lose_an_acknowledged_task(world):
    lost = [task for caller in world.callers for task in acknowledged_tasks(caller)][:1]
    world.tables["tasks"] = [row for row in world.tables["tasks"] if row["id"] not in lost]


def leave_a_turn_unanswered(world):
    end = world.healthy.journal[-1]
    world.healthy.journal[-1:] = events.TurnEnded(9, "well?", "text", at=end.at), replace(end, at=end.at + 99)


def delay_the_healthy_answers(world):
    for event in of_type(world.healthy, "reply_started"):
        world.healthy.journal[world.healthy.journal.index(event)] = replace(event, at=event.at + 60)


def hear_nothing(world):
    world.healthy.line = SimpleNamespace(heard={})


def update_all(rows, **values):
    for row in rows:
        row.update(values)


FAULTS = [
    ("ends_without_an_internal_error", lambda world: change(world, "call_ended", reason=events.BROKE_DOWN)),
    ("has_one_live_reply", lambda world: drop(world, "reply_ended")),
    ("replays_to_the_same_decisions", lambda world: drop(world, "transcript")),
    ("answers_each_turn", leave_a_turn_unanswered),
    ("frees_the_floor", lambda world: setattr(world.healthy, "stuck_in", "thinking")),
    (
        "remembers_only_what_was_heard",
        hear_nothing,
    ),
    ("remembers_only_what_was_heard", lambda world: change(world, "reply_ended", heard="")),
    ("is_unharmed_if_healthy", delay_the_healthy_answers),
    ("logs_no_internal_error", lambda world: world.log.append(logging.makeLogRecord({"levelno": 40}))),
    ("runs_no_action_twice", lambda world: world.shop.effects.extend([*world.shop.effects])),
    ("has_consent_before_each_refund", lambda world: drop(world, "approval_pressed", "reply_ended")),
    ("audits_each_action", lambda world: world.tables["actions"].clear()),
    ("audits_each_action", lambda world: update_all(world.tables["actions"], outcome="running")),
    ("keeps_each_task", lose_an_acknowledged_task),
    ("keeps_each_task", lambda world: update_all(world.tables["tasks"], finished=None)),
    ("keeps_each_result", lambda world: update_all(world.tables["tasks"], result="")),
    ("counts_as_told_only_what_was_heard", lambda world: change(world, "reply_ended", heard="")),
    ("fires_each_timer_once", lambda world: world.tables["tasks"].clear()),
    ("fires_each_timer_once", lambda world: world.tables["tasks"].extend([*world.tables["tasks"]])),
    ("keeps_each_call", lambda world: world.tables["events"].pop()),
    ("keeps_each_call", lambda world: update_all(world.tables["calls"], report=None)),
    ("leaves_nothing_running", lambda world: setattr(world, "left_running", ["Playout.run"])),
    ("leaves_nothing_running", lambda world: world.in_use.update(["reply"])),
]


@pytest.mark.parametrize(("check", "spoil"), FAULTS, ids=[name for name, _ in FAULTS])
def test_a_check_notices_its_fault(check, spoil):
    def notices(seed):
        world = record_of(run_of(seed))
        before = broken_in(world)
        spoil(world)
        return any(line.startswith(f"{check}:") and line not in before for line in broken_in(world))

    assert any(map(notices, SEEDS))  # not every seed has a refund or a timer


def test_no_check_is_left_untried():
    assert {name for name, _ in FAULTS} == {check.__name__ for check in (*CALL_CHECKS, *SERVER_CHECKS)}


def test_a_server_that_does_not_ask_for_consent_fails_its_seed_which_says_how_to_replay_it(monkeypatch):
    async def agree(*_):
        return "voice"

    monkeypatch.setattr("voice_server.tasks.call_audience.CallAudience.consent", agree)
    verdict = next(verdict for verdict in map(judge, SEEDS) if verdict.broken)
    assert "had no consent" in str(verdict)
    assert f"python -m tests.simulation --replay {verdict.seed}" in str(verdict)
