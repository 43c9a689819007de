"""Plans a turn that cancels or corrects a task, or asks how it is going."""

from collections.abc import Sequence

from voice_server.call.plans import Plan
from voice_server.languages import Language
from voice_server.languages.cues import shared_words
from voice_server.tasks.task import Task
from voice_server.understanding.meanings import Meanings, Steering


def in_hand(tasks: Sequence[Task]) -> list[Task]:
    """Return the tasks that are at work, or whose result the caller has not heard."""
    return [
        task for task in tasks if task.working or (task.ended.is_set() and task.record.delivery == "pending")
    ]


async def bearing_of(text: str, tasks: Sequence[Task], meanings: Meanings) -> tuple[Steering, Task]:
    """Return what a turn means for the task in hand that it is most like, or else for the newest task.

    An older one that has ended is meant only by a turn that asks after it, or asks for it again.
    """
    live = in_hand(tasks)

    async def bearing_on(task: Task) -> tuple[Steering, Task]:
        result = None if live else task.record.result or "Cancelled."
        return await meanings.of_talk(text, task.record.request, result), task

    likest = max(reversed(live or tasks), key=lambda task: shared_words(text, task.record.request))
    bearing = await bearing_on(likest)
    is_settled = live or likest is tasks[-1] or bearing[0] in ("status", "again")
    return bearing if is_settled else await bearing_on(tasks[-1])


def plan_steering(
    steering: Steering, meant: Task, tasks: Sequence[Task], asker: Task | None, spoken: Language
) -> Plan | None:
    """Plan a turn that bears on one of the call's `tasks`. Return None if it does not steer it."""
    live = in_hand(tasks)
    if steering == "status" or (steering == "again" and live):
        return Plan("status", status_of(live or [meant], asker, spoken), live)
    match steering if live else "unrelated":
        case "unsure":
            return Plan("ask again", spoken.phrase("unsure_of_cancel"), [meant])
        case "cancel" | "cancel all":
            return plan_cancelling(live if steering == "cancel all" else [meant], spoken)
        case "change" | "add":
            return Plan("add" if steering == "add" else "correct", spoken.phrase("noted"), [meant])
    return None


def plan_cancelling(tasks: Sequence[Task], spoken: Language) -> Plan:
    """Plan to cancel tasks, in words that are true of them. What they have done is told afterwards."""
    if any(task.unstoppable for task in tasks):
        return Plan("cancel", spoken.phrase("cannot_stop"), tasks)
    return Plan(
        "cancel", spoken.phrase("noted" if any(task.went_through for task in tasks) else "cancelled"), tasks
    )


def status_of(tasks: Sequence[Task], asker: Task | None, spoken: Language) -> str:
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
