"""Chooses what a new task is told of the conversation so far."""

from collections.abc import Callable, Sequence
from weakref import WeakSet

from voice_server.conversation.history import History
from voice_server.engines.protocols import GO_ON, Entry
from voice_server.tasks.small import Strategy, latest_of
from voice_server.tasks.task import Task
from voice_server.tasks.trajectory import Trajectory, event

NEWEST_TOKENS = 1000


class Briefing:
    """Writes the opening messages of one call's tasks."""

    def __init__(self, history: History, strategy: Callable[[], Strategy]) -> None:
        self._history, self._strategy = history, strategy
        self._told = WeakSet[Task]()
        self._latest: list[Sequence[Entry]] = []  # of those, in the order that the caller heard their results

    def before(self, request: str, tasks: Sequence[Task], *, is_chosen: bool) -> list[Entry]:
        """Return the messages that come before a request, given the call's tasks so far.

        A task whose calls are chosen already reads them only if it is corrected, so it gets just the newest.
        """
        for task in tasks:
            told = task.record.status == "done" and task.record.delivery == "told"
            if told and task not in self._told and not Trajectory(task.record.entries).open_calls:
                self._told.add(task)
                self._latest = latest_of([*self._latest, task.record.entries[task.own_from :]])
        return self._strategy().background(lambda: self._conversation(request, is_chosen), self._latest)

    def to_follow(self, turn: str, reply: str) -> list[Entry]:
        """Return the messages of a quiet task, which checks a turn that the chat model has answered."""
        return self._strategy().to_follow(turn, reply)

    def _conversation(self, request: str, is_chosen: bool) -> list[Entry]:
        """Return the chat model's prompt up to the request. Its notes hold what earlier tools gave."""
        entries = self._history.newest(NEWEST_TOKENS) if is_chosen else self._history.prompt()[1:]
        for index in reversed(range(len(entries))[-3:]):
            if entries[index]["role"] == "user" and request in entries[index]["content"]:
                rest = "".join(entries[index]["content"].rsplit(request, 1)).strip()
                return [*entries[:index], *([event(rest)] if rest else [])]
        return entries[:-1] if entries and entries[-1] == GO_ON else entries
