"""Squares a task that a dead process left with the audit log, so that no action runs twice."""

from collections.abc import Sequence

from voice_server.store.records import ActionRecord
from voice_server.tasks.outcomes import outcome_in_words, words_for
from voice_server.tasks.prompts import late_result
from voice_server.tasks.task import Ending, Task
from voice_server.tasks.trajectory import UNFINISHED, Trajectory


def recover(task: Task, actions: Sequence[ActionRecord]) -> Ending | None:
    """How the task ends, unless it can go on. Calls that never began stay open, and are run then."""
    if lost := [action for action in actions if action.outcome == "unknown" and action.ended is None]:
        return "unknown", " ".join(
            task.language.phrase("unknown", action=words_for(action, task.language)) for action in lost
        )
    tools = task.toolbox.tools if task.toolbox else {}
    for action in actions:
        tool = tools.get(action.tool)
        if action.consent or not (tool and tool.read_only):
            task.note_outcome(outcome_in_words(action, task.language, final=bool(tool and tool.final)))
    if task.record.status != "working":
        return task.record.status, task.record.result or task.went_through
    trajectory = Trajectory(task.record.entries)
    still_open = {call.id for call in trajectory.open_calls}
    unfinished = {
        entry.get("tool_call_id") for entry in task.record.entries if entry["content"] == UNFINISHED
    }
    for action in actions:
        if action.tool_call_id in still_open and action.outcome != "withdrawn":
            still_open.remove(action.tool_call_id)
            trajectory.add_result(action.tool_call_id, action.result)
        elif action.tool_call_id in unfinished:
            task.queue(late_result(action), aside=not action.consent)
    if task.record.waiting:  # the caller may have corrected the request
        for call_id in still_open:
            trajectory.add_result(call_id, "Not run: the request changed.", aside=True)
    return None
