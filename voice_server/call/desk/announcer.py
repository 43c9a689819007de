"""Has things said at a safe point, and knows whether they were heard."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from voice_server.journal import events
from voice_server.journal.journal import Journal
from voice_server.tasks.task import Task

QUIET_SECONDS = 0.5
ANSWER_SECONDS = 3.0  # that the caller gets to begin an answer, if the agent has just asked something
MOST_TRIES = 4
RETOLD_CHARACTERS = 200  # a notice that is cut before this many is begun again
SENTENCE_END = re.compile(r"[.?!]\s|[。？！]")
notice_numbers = count(1)


@dataclass(eq=False)
class Notice:
    text: str
    task: Task
    lead_in: Callable[[], str] = str
    on_heard: Callable[[float], None] = lambda at: None
    urgent: bool = False
    whole: bool = False  # it counts only if every word was heard
    tries: int = 0
    number: int = field(default_factory=lambda: next(notice_numbers))


class Announcer:
    def __init__(self, journal: Journal, on_added: Callable[[], None]) -> None:
        self._journal, self._on_added = journal, on_added
        self.waiting: list[Notice] = []
        self._playing: dict[int, Notice | None] = {}  # by reply
        self._idle_since: float | None = None
        self._quiet = QUIET_SECONDS
        self._failed = False  # the reply ends in good order all the same, with the apology

    def add(self, notice: Notice) -> None:
        self.waiting.append(notice)
        self._on_added()
        if notice.urgent:
            self._offer(notice)

    def withdraw(self, stale: Callable[[Notice], bool]) -> None:
        self.waiting = [notice for notice in self.waiting if not stale(notice)]

    def offer_next(self) -> float | None:
        """Offers the floor a notice if the moment has come, or else says when to ask again."""
        notice = next((notice for notice in self.waiting if not notice.urgent), None)
        if not notice or self._idle_since is None:
            return None
        if (due := self._idle_since + self._quiet) > self._journal.now() + 0.001:
            return due
        self._idle_since = None  # taken or not, the floor is about to change
        self._offer(notice)
        return None

    def read(self, event: events.Event) -> None:
        match event:
            case events.CallConnected():
                self._idle_since = event.at
            case events.FloorChanged(state=state):
                self._idle_since = event.at if state == "idle" else None
            case events.Failure(source="synthesiser"):
                self._failed = True
            case events.NoticeTaken(notice=number, reply=reply):
                self._failed = False
                self._playing[reply] = next((each for each in self.waiting if each.number == number), None)
            case events.ReplyEnded(reply=reply, heard=heard):
                self._quiet = ANSWER_SECONDS if heard.rstrip().endswith("?") else QUIET_SECONDS
                self._quiet *= bool(heard) or event.cut  # after a silent reply the caller is waiting already
                if (notice := self._playing.pop(reply, None)) and notice in self.waiting:
                    self._ended(notice, event)

    def _offer(self, notice: Notice) -> None:
        lead_in = (
            notice.task.language.phrase("again") if notice.tries and not notice.whole else notice.lead_in()
        )
        text = f"{lead_in} {notice.text}".strip()
        self._journal.record(events.SayRequested(text, urgent=notice.urgent, notice=notice.number))

    def _ended(self, notice: Notice, ended: events.ReplyEnded) -> None:
        if heard := not self._failed and _was_heard(notice, ended):
            notice.on_heard(ended.at)
        # A caller who talks through every try has not been told: a result stays untold in the store.
        notice.tries += bool(ended.heard) or not ended.cut
        # A long one goes on from the sentence that was cut, or its end might never be reached.
        is_long = not (heard or notice.whole or self._failed) and len(ended.heard) > RETOLD_CHARACTERS
        if is_long and (rest := _rest_after(notice.text, ended.heard)):
            notice.text, notice.tries = rest, 1
        if heard or notice.tries >= MOST_TRIES:
            self.waiting.remove(notice)
        notice.urgent = False


def _was_heard(notice: Notice, ended: events.ReplyEnded) -> bool:
    if notice.whole:  # by its letters too, in case the speech filter left some out
        return not ended.cut and _letters(notice.text) in _letters(ended.heard)
    return not ended.cut or (bool(ended.heard) and not _letters(ended.unheard))


def _rest_after(text: str, heard: str) -> str:
    """What follows the sentences that were heard, perhaps after a lead-in. Empty if they are not found."""
    letters, so_far, start = _letters(heard), "", 0
    for end in SENTENCE_END.finditer(text):
        if (so_far := so_far + _letters(text[start : end.end()])) not in letters:
            break
        start = end.end()
    return text[start:] if start else ""


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text)
