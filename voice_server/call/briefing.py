"""What a new task is told of the conversation so far."""

from collections.abc import Sequence

from voice_server.call.history import History
from voice_server.engines.protocols import GO_ON, Entry
from voice_server.tasks import prompts
from voice_server.tasks.task import Task
from voice_server.tasks.trajectory import Trajectory, event, tokens_in

SMALL_MODELS_TOKENS = 450


class Briefing:
    def __init__(self, history: History, *, small: bool) -> None:
        self._history, self._small = history, small
        self._thread: list[Task] = []
        self._seen: set[Task] = set()

    def before(self, request: str, tasks: Sequence[Task]) -> list[Entry]:
        return self._earlier_tasks(tasks) if self._small else self._conversation(request)

    def to_follow(self, turn: str, reply: str) -> list[Entry]:
        """For a turn that the fast model has answered. A small model only looks for work that was missed."""
        if self._small:
            return [event(turn)]
        return [event(turn), {"role": "assistant", "content": reply}, event(prompts.FOLLOWING)]

    def _conversation(self, request: str) -> list[Entry]:
        """The fast model's own prompt, whose notes hold what tools gave, up to the request."""
        entries: list[Entry] = list(self._history.prompt()[1:])
        for index in reversed(range(len(entries))[-3:]):
            if entries[index]["role"] == "user" and request in entries[index]["content"]:
                rest = "".join(entries[index]["content"].rsplit(request, 1)).strip()
                return [*entries[:index], *([event(rest)] if rest else [])]
        return entries[:-1] if entries and entries[-1] == GO_ON else entries

    def _earlier_tasks(self, tasks: Sequence[Task]) -> list[Entry]:
        """They are in the model's cache already, and chat would teach it to answer without tools."""
        for task in tasks:
            told = task.record.status == "done" and task.record.delivery == "told"
            if told and task not in self._seen and not Trajectory(task.record.entries).open_calls:
                self._seen.add(task)
                self._thread.append(task)
        if tokens_in(*self._entries()) > SMALL_MODELS_TOKENS:
            del self._thread[:-1]
        return self._entries()

    def _entries(self) -> list[Entry]:
        return [entry for task in self._thread for entry in task.record.entries[task.own_from :]]
