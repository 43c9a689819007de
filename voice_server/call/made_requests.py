"""The requests that the chooser has made in a call, which keep it from making one twice."""

from voice_server.call.plans import Plan
from voice_server.call.steering import status_of
from voice_server.choosing.request import Request
from voice_server.choosing.talk import CANNOT
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.tasks.call_tasks import CallTasks
from voice_server.tasks.task import Task
from voice_server.understanding.meanings import Steering

DONE_ALREADY = "That is done already. {result}"


class MadeRequests:
    """Each chosen task's request, oldest first."""

    def __init__(self, active: ActiveAgent, tasks: CallTasks) -> None:
        self._active, self._tasks = active, tasks
        self.by_task: dict[Task, Request] = {}

    def plan(self, request: Request, steering: Steering) -> Plan:
        """Plan to ask for a request's next value, or to make it, unless it has been made."""
        if request.missing:
            return Plan("ask", "", open_requests=[request])
        for task in reversed([task for task, made in self.by_task.items() if made.is_like(request)]):
            if task.working or (task.succeeded and task.record.delivery == "pending"):
                asker, spoken = self._tasks.audience.asker, self._active.language.spoken
                return Plan("status", status_of([task], asker, spoken), [task])
            follows_it = task is self._tasks.shown[-1] and request.fields and steering != "same"
            if self.has_changed_something(task) and (steering == "again" or follows_it):
                return Plan("status", DONE_ALREADY.format(result=task.record.result))
        return Plan("work", "", request=request)

    def has_changed_something(self, task: Task) -> bool:
        """Return whether a task's tool has had its effect or is having it, which another run adds to."""
        tool = self._tasks.tool_named(self.by_task[task].tool)
        is_under_way = any(action.changes for action in task.running)
        return is_under_way or (task.succeeded and not (tool and tool.read_only))

    def plan_too_late(self, task: Task) -> Plan:
        """Plan to refuse a change to such a task, since a second booking is no change to the first."""
        return Plan("refuse", self._active.phrase("cannot_stop") if task.working else CANNOT)
