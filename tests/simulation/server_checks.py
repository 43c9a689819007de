"""The invariants of a whole run: of the log, the actions, the store, and what is left at the end."""

import json
import logging
import traceback
from collections import Counter, defaultdict
from math import inf

from voice_server.languages import language_of

from .call_checks import is_among, of_type, words_in
from .faults import Injected
from .shop import QUESTION

ACKNOWLEDGEMENTS = tuple(language_of("en").acknowledgements)
TIMER_TOOLS = {"set_timer": "reminder", "do_later": "request"}  # and the argument that becomes the task


def may_have_lost_writes(world, caller):
    """Return whether a call's server crashed, or had to stop while its store was failing."""
    return any(caller.began < at and not is_whole for at, is_whole in world.stops)


def logs_no_internal_error(world):
    has_lost = not all(is_whole for _, is_whole in world.stops)
    expected = ("on_end failed", *["Stopping with writes that never landed"] * has_lost)
    for record in world.log:
        error = record.exc_info and record.exc_info[1]
        is_expected = isinstance(error, Injected) or (not error and record.msg.startswith(expected))
        if record.levelno >= logging.CRITICAL or (record.levelno >= logging.ERROR and not is_expected):
            yield f"{record.getMessage()} {''.join(traceback.format_exception(error)) if error else ''}"


def runs_no_action_twice(world):
    runs = Counter((each.tool, each.order) for each in world.shop.effects if each.tool != "track")
    yield from (f"{action} ran {times} times" for action, times in runs.items() if times > 1)
    yield from (f"on_end ran {n} times for {call}" for call, n in world.shop.ended.items() if n > 1)


def consents_of(caller):
    """Yield each question that was agreed to, and when: by a press, or by a last turn after it was heard."""
    asked, was_heard, is_yes, is_pressed = None, False, False, False
    acknowledged_at = None  # when a reply to the yes was last heard out; a turn that comes then is too late
    for event in caller.journal:
        match event.type:
            case "approval_requested":
                asked, was_heard, is_yes, is_pressed = event, False, False, False
            case "reply_ended" if asked and asked.question in event.heard:
                was_heard = True
            case "reply_ended" if is_yes and not event.cut:
                acknowledged_at = event.at
            case "turn_ended" if event.at != acknowledged_at:
                words = words_in(event.text)
                is_yes = was_heard and (words == ["okay"] or ("yes" in words and words[-1] != "no"))
            case "approval_pressed" if asked and event.approval == asked.approval:
                is_pressed = event.approved
            case "approval_closed" | "call_ended" if asked:  # a caller may well say yes and hang up
                if is_yes or is_pressed:
                    yield asked.question, caller.began + event.at
                asked = None


def has_consent_before_each_refund(world):
    agreed = dict(consent for caller in world.callers for consent in consents_of(caller))
    for effect in [each for each in world.shop.effects if each.tool == "refund"]:
        if agreed.get(QUESTION.format(order=effect.order), inf) > effect.at + 0.001:
            yield f"{effect} had no consent"


def audits_each_action(world):
    """Whatever has run is in the audit log, a refund with its consent, and nothing stays `running`."""
    rows = world.tables["actions"]
    for effect in world.shop.effects:
        own = [row for row in rows if (row["task_id"], row["tool"]) == (effect.task, effect.tool)]
        own = [row for row in own if effect.order in row["arguments"]]
        if not any(effect.tool != "refund" or row["consent"] in ("voice", "button") for row in own):
            yield f"{effect} is not in the audit log, or has no consent there"
    yield from (f"the action {row} has no outcome" for row in rows if row["outcome"] == "running")


def acknowledged_tasks(caller):
    """Yield the tasks that were at work when the caller heard "one moment" in answer to their turn."""
    begun = {}
    for event in caller.journal:
        if event.type == "turn_ended":
            begun = {}
        elif event.type == "task" and not event.request.startswith("Outside event"):
            begun[event.task] = event.status
        elif event.type == "reply_ended" and event.heard.strip().startswith(ACKNOWLEDGEMENTS):
            yield from [task for task, status in begun.items() if status == "working"][-1:]


def keeps_each_task(world):
    stored = {row["id"]: row for row in world.tables["tasks"]}
    promised = [*world.posted, *(task for caller in world.callers for task in acknowledged_tasks(caller))]
    yield from (f"the task {task} was acknowledged, and is lost" for task in promised if task not in stored)
    yield from (f"the task {row} never ended" for row in stored.values() if row["finished"] is None)


def keeps_each_result(world):
    for caller in world.callers:
        for event in of_type(caller, "task") if not may_have_lost_writes(world, caller) else ():
            rows = [
                (row["status"], row["result"]) for row in world.tables["tasks"] if row["id"] == event.task
            ]
            if event.status == "done" and rows != [(event.status, event.result)]:
                yield f"{event} is stored as {rows}"


def counts_as_told_only_what_was_heard(world):
    """A result that is to be said as it is stays for a later call until it has been heard to its end."""
    told = {row["id"] for row in world.tables["tasks"] if row["delivery"] == "told"}
    results, heard = {}, defaultdict(list)
    for caller in world.callers:
        words = words_in(" ".join(event.heard for event in of_type(caller, "reply_ended")))
        for event in of_type(caller, "task"):
            if event.verbatim and event.task in told:
                results[event.task] = event.result
                heard[event.task] += words
    for task, result in results.items():
        if not is_among(words_in(result), heard[task]):
            yield f"the result {result!r} of {task} is stored as told, and nobody heard it"


def fires_each_timer_once(world):
    set_, tried = Counter(), Counter()
    for row in world.tables["actions"]:
        if argument := TIMER_TOOLS.get(row["tool"]):
            text = json.loads(row["arguments"])[argument]
            set_[text], tried[text] = set_[text] + (row["outcome"] == "done"), tried[text] + 1
    fired = Counter(row["request"] for row in world.tables["tasks"])
    for text in tried:
        if not set_[text] <= fired[text] <= 1:
            yield f"the timer {text!r} was set {set_[text]} times, and fired {fired[text]} times"
    yield from (f"the timer {row} never fired" for row in world.tables["timers"])


def keeps_each_call(world):
    """An ended call is stored whole, with its report. After a crash, what is stored is how it began."""
    rows = {row["id"]: row for row in world.tables["calls"]}
    for caller in world.callers:
        name, journal = caller.call.id, [event.type for event in caller.journal]
        lines = sorted(
            (row["number"], row["json"]) for row in world.tables["events"] if row["call_id"] == name
        )
        stored, row = [json.loads(line)["type"] for _, line in lines], rows.get(name, {})
        if may_have_lost_writes(world, caller):
            journal = journal[: len(stored)]
        elif not (row.get("ended") and json.loads(row["report"] or "null")):
            yield f"the call {name} is stored without its end or its report: {row}"
        if stored != journal:
            yield f"the call {name} has {len(journal)} events, and the store has {len(stored)}"


def leaves_nothing_running(world):
    yield from (f"{name} is still running" for name in world.left_running)
    yield from (f"{count} of {what} were never closed" for what, count in world.in_use.items() if count)


SERVER_CHECKS = (
    logs_no_internal_error,
    runs_no_action_twice,
    has_consent_before_each_refund,
    audits_each_action,
    keeps_each_task,
    keeps_each_result,
    counts_as_told_only_what_was_heard,
    fires_each_timer_once,
    keeps_each_call,
    leaves_nothing_running,
)
