"""What a turn means for the call's tasks. Planning changes nothing, so it may be done on a guess."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from voice_server.call.desk import cues
from voice_server.call.desk.questions import Question
from voice_server.reasoning import phrases
from voice_server.reasoning.task import Task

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
    route: Route
    words: str | None = None  # unless the fast model is to reply
    tasks: Sequence[Task] = ()


def plan_answer(text: str, question: Question, *, heard_out: bool) -> Plan | None:
    """None if the turn is about something else."""
    task = [question.task]
    if not question.for_consent:
        steers = (
            cues.steering_in(text) in ("cancel", "status") and cues.verdict_on(question.text, text) != "yes"
        )
        words = "" if question.prompt else phrases.NOTED  # a detail's read-back is its acknowledgement
        return None if steers or not question.asked else Plan("answer", words, task)
    verdict = cues.verdict_on(question.text, text)
    if question.agreed and verdict != "no":  # whatever follows a yes belongs to it
        verdict = "yes" if cues.verdict_on(question.text, f"Yes, {text}") == "yes" else "change"
    match verdict:
        case "yes" if heard_out:
            return Plan("approve", phrases.APPROVED, task)
        case "yes" if question.asked:
            return Plan("ask again", phrases.NOT_HEARD_OUT, task)
        case "unclear" if question.asked:
            return Plan("ask again", phrases.UNCLEAR, task)
        case "no" if question.asked:
            return Plan("decline", phrases.DECLINED, task)
        case "change" if question.asked:
            return Plan("correct", phrases.NOTED, task)
    return None


def plan_steering(text: str, tasks: Sequence[Task], question: Question | None) -> Plan | None:
    """`tasks` are the call's, oldest first. None if the turn does not steer any."""
    steering = cues.steering_in(text)
    live = [
        task for task in tasks if task.working or (task.ended.is_set() and task.record.delivery == "pending")
    ]
    if steering == "status" and tasks:
        return Plan("status", _status(live or tasks[-1:], question), live)
    if not live or not steering or steering == "status":
        return None
    meant = [max(reversed(live), key=lambda task: cues.shared_words(text, task.record.request))]
    if steering == "cancel":
        return Plan("cancel", phrases.CANCELLED, live if cues.means_all(text) else meant)
    return Plan(steering, phrases.NOTED, meant)


def _status(tasks: Sequence[Task], question: Question | None) -> str:
    match [task for task in tasks if task.working]:
        case [] if tasks[-1].record.delivery == "pending":
            return phrases.HAS_RESULT
        case [] if tasks[-1].record.delivery == "told":
            return phrases.WAS_FINISHED.format(result=tasks[-1].record.result)
        case []:
            return phrases.NOTHING_IN_HAND
        case [task] if question and question.task is task:
            return phrases.AWAITING_ANSWER
        case [task]:
            return f"{phrases.STILL_WORKING} {task.progress}".strip()
        case several:
            each = (phrases.ONE_OF_SEVERAL.format(request=_sentence(task.record.request)) for task in several)
            return " ".join([phrases.WORKING_ON_SEVERAL.format(count=len(several)), *each])


def _sentence(text: str) -> str:
    text = " ".join(text.split()[:20])
    return text if text.endswith((".", "?", "!")) else f"{text}."
