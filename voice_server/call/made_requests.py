"""The requests that the chooser has made in a call, which keep it from making one twice."""

from dataclasses import replace

from voice_server.call.plans import Plan
from voice_server.call.steering import status_of
from voice_server.choosing.request import Request
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.conversation.history import History
from voice_server.tasks.call_tasks import CallTasks
from voice_server.tasks.task import Task
from voice_server.understanding.meanings import Steering

DONE_ALREADY = "That is done already."


class MadeRequests:
    """Each chosen task's request, oldest first."""

    def __init__(self, active: ActiveAgent, history: History, tasks: CallTasks) -> None:
        self._active, self._history, self._tasks = active, history, tasks
        self.by_task: dict[Task, Request] = {}

    def plan(self, request: Request, steering: Steering) -> Plan:
        """Plan to ask for a request's next value, or to make it, unless it has been made."""
        if request.missing or request.second == "unconfirmed":
            return Plan("ask", "", open_requests=[request])
        for task in reversed([task for task, made in self.by_task.items() if made.is_like(request)]):
            if task.working or (task.succeeded and task.record.delivery == "pending"):
                asker, spoken = self._tasks.audience.asker, self._active.language.spoken
                return Plan("status", status_of([task], asker, spoken), [task])
            if request.second or not self.has_changed_something(task):
                continue
            follows_it = task is self._tasks.shown[-1] and request.fields and steering != "same"
            is_repeat = steering == "again" or follows_it
            if steering == "add" or (is_repeat and self._history.last_reply.startswith(DONE_ALREADY)):
                return self.plan(replace(request, second="unconfirmed"), steering)
            if is_repeat:
                return Plan("status", f"{DONE_ALREADY} {task.record.result}")
        return Plan("work", "", request=request)

    def has_changed_something(self, task: Task) -> bool:
        """Return whether a task's tool has had its effect or is having it, which another run adds to."""
        tool = self._tasks.tool_named(self.by_task[task].tool)
        is_under_way = any(action.changes for action in task.running)
        return is_under_way or (task.succeeded and not (tool and tool.read_only))
