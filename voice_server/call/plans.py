"""Decides what a turn means for the call's tasks. Planning changes nothing, so it may be done on a guess."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from voice_server.conversation.active_agent import LanguageState
from voice_server.floor.questions import Question
from voice_server.languages import Language
from voice_server.languages.cues import Cues, Steering, shared_words
from voice_server.tasks.task import Task

Route = Literal[
    "chat",
    "work",
    "status",
    "cancel",
    "correct",
    "add",
    "answer",
    "approve",
    "decline",
    "ask again",
    "refuse",
]


@dataclass(frozen=True)
class Plan:
    """The route that a turn takes, what to say about it, and the tasks that it concerns."""

    route: Route
    words: str | None = None  # unless the fast model is to reply
    tasks: Sequence[Task] = ()


def plan_answer(
    text: str, question: Question, asker: Task, language: LanguageState, *, heard_out: bool
) -> Plan | None:
    """Plan a turn as the answer to the open question. Return None if it is about something else."""
    task, cues, spoken = [asker], language.heard.cues, language.spoken
    if not question.for_consent:
        steering = cues.steering_in(text, asker.record.request)
        steers = steering in ("cancel", "status") and not cues.repeats(question.text, text)
        # A detail's read-back is its acknowledgement.
        words = "" if question.kind == "detail" else spoken.phrase("noted")
        return None if steers or not question.asked else Plan("answer", words, task)
    verdict = cues.verdict_on(question.text, text)
    if question.agreed and verdict != "no":  # whatever follows a yes belongs to it
        verdict = "yes" if cues.stands_by_yes(question.text, text) else "change"
    match verdict:
        case "yes" if heard_out:
            return Plan("approve", spoken.phrase("approved"), task)
        case "yes" if question.asked:
            return Plan("ask again", spoken.phrase("not_heard_out"), task)
        case "unclear" if question.asked:
            return Plan("ask again", spoken.phrase("unclear"), task)
        case "no" if question.asked:
            return Plan("decline", spoken.phrase("declined"), task)
        case "change" if question.asked:
            return Plan("correct", spoken.phrase("noted"), task)
    return None


def plan_steering(
    text: str, tasks: Sequence[Task], asker: Task | None, language: LanguageState
) -> Plan | None:
    """Plan a turn that steers one of the call's `tasks`, given oldest first. Return None if it does not."""
    if not tasks:
        return None
    cues, spoken = language.heard.cues, language.spoken
    live = [
        task for task in tasks if task.working or (task.ended.is_set() and task.record.delivery == "pending")
    ]
    steering, meant = _steering_of(text, live or tasks[-1:], cues)
    if steering == "status":
        return Plan("status", _status(live or tasks[-1:], asker, spoken), live)
    if not live or not steering:
        return None
    if steering == "unsure":
        return Plan("ask again", spoken.phrase("unsure_of_cancel"), [meant])
    if steering == "cancel":
        dropped = live if cues.means_all(text) else [meant]
        return Plan("cancel", spoken.phrase(_on_cancelling(dropped)), dropped)
    return Plan(steering, spoken.phrase("noted"), [meant])


def _steering_of(text: str, tasks: Sequence[Task], cues: Cues) -> tuple[Steering | None, Task]:
    """Return what a turn asks, and of which task: the one named, else the most alike, else the newest."""
    ranked = sorted(tasks, key=lambda task: shared_words(text, task.record.request))[::-1]
    readings = [(cues.steering_in(text, task.record.request), task) for task in ranked]
    return next((each for each in readings if each[0] in ("cancel", "status")), readings[0])


def _on_cancelling(tasks: Sequence[Task]) -> str:
    """Return the name of the phrase that is true of these tasks. What they have done is told after it."""
    if any(task.unstoppable for task in tasks):
        return "cannot_stop"
    return "noted" if any(task.went_through for task in tasks) else "cancelled"


def _status(tasks: Sequence[Task], asker: Task | None, spoken: Language) -> str:
    match [task for task in tasks if task.working]:
        case [] if tasks[-1].record.delivery == "pending":
            return spoken.phrase("has_result")
        case [] if tasks[-1].record.delivery == "told":
            return spoken.phrase("was_finished", result=tasks[-1].record.result)
        case []:
            return spoken.phrase("nothing_in_hand")
        case [task] if asker is task:
            return spoken.phrase("awaiting_answer")
        case [task]:
            return f"{spoken.phrase('still_working')} {task.progress}".strip()
        case several:
            each = (
                spoken.phrase("one_of_several", request=_sentence(task.record.request)) for task in several
            )
            return " ".join([spoken.phrase("working_on_several", count=len(several)), *each])


def _sentence(text: str) -> str:
    text = " ".join(text.split()[:20])
    return text if text.endswith((".", "?", "!")) else f"{text}."
