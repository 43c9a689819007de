"""The queue of what tasks have to say: when each notice is offered to the floor, and whether it was heard."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from voice_server.journal import events
from voice_server.journal.asking import NoticeKind

QUIET_SECONDS = 0.5
ANSWER_SECONDS = 3.0  # that the caller gets to begin an answer, if the agent has just asked something
MOST_TRIES = 4
RETOLD_CHARACTERS = 200  # a notice that is cut before this many is begun again
SENTENCE_END = re.compile(r"[.?!]\s|[。？！]")


@dataclass(frozen=True)
class Notice:
    """Something that a task has to say."""

    number: int
    task: str
    text: str
    kind: NoticeKind
    urgent: bool = False
    whole: bool = False  # it counts only if every word was heard
    tries: int = 0
    reply: int | None = None  # that is saying it


@dataclass(frozen=True)
class Notices:
    """The notices that have not been heard yet, oldest first."""

    waiting: tuple[Notice, ...] = ()
    idle_since: float | None = None
    quiet: float = QUIET_SECONDS  # how long the floor must be idle before the next is offered
    voice_failed: bool = False  # the reply ends in good order all the same, with the apology

    @property
    def next(self) -> Notice | None:
        """The one to offer when the floor is idle. An urgent one was offered as it was added."""
        return next((notice for notice in self.waiting if not notice.urgent), None)

    @property
    def due(self) -> float | None:
        return self.idle_since + self.quiet if self.next and self.idle_since is not None else None

    def spoken_by(self, reply: int) -> Notice | None:
        return next((notice for notice in self.waiting if notice.reply == reply), None)

    def adding(self, notice: Notice) -> "Notices":
        return replace(self, waiting=(*self.waiting, notice))

    def no_longer_urgent(self, number: int) -> "Notices":
        """Have a notice that the floor had no room for wait its turn with the others."""
        waiting = (replace(each, urgent=False) if each.number == number else each for each in self.waiting)
        return replace(self, waiting=tuple(waiting))

    def without(self, is_stale: Callable[[Notice], bool]) -> "Notices":
        return replace(self, waiting=tuple(notice for notice in self.waiting if not is_stale(notice)))


def follow(notices: Notices, event: events.Event) -> tuple[Notices, Notice | None]:
    """Follow the floor and the playout. Also return the notice that has just been heard, if one has."""
    match event:
        case events.CallConnected() | events.FloorChanged(state="idle"):
            return replace(notices, idle_since=event.at), None
        case events.FloorChanged():
            return replace(notices, idle_since=None), None
        case events.Failure(source="synthesiser"):
            return replace(notices, voice_failed=True), None
        case events.NoticeTaken(notice=number, reply=reply):
            waiting = (replace(n, reply=reply) if n.number == number else n for n in notices.waiting)
            return replace(notices, waiting=tuple(waiting), voice_failed=False), None
        case events.ReplyEnded():
            return _reply_ended(notices, event)
    return notices, None


def _reply_ended(notices: Notices, ended: events.ReplyEnded) -> tuple[Notices, Notice | None]:
    quiet = ANSWER_SECONDS if ended.heard.rstrip().endswith("?") else QUIET_SECONDS
    is_silent = not ended.heard and not ended.cut  # then the caller is waiting already
    notices = replace(notices, quiet=0.0 if is_silent else quiet)
    if not (notice := notices.spoken_by(ended.reply)):
        return notices, None
    heard = not notices.voice_failed and _was_heard(notice, ended)
    again = _next_try(notice, ended, voice_failed=notices.voice_failed)
    # A caller who talks through every try has not been told: a result stays untold in the store.
    if heard or again.tries >= MOST_TRIES:
        return notices.without(lambda each: each is notice), notice if heard else None
    return replace(
        notices, waiting=tuple(again if each is notice else each for each in notices.waiting)
    ), None


def _next_try(notice: Notice, ended: events.ReplyEnded, *, voice_failed: bool) -> Notice:
    tries = notice.tries + (bool(ended.heard) or not ended.cut)
    notice = replace(notice, tries=tries, urgent=False, reply=None)
    # A long one goes on from the sentence that was cut, or its end might never be reached.
    is_long = not (notice.whole or voice_failed) and len(ended.heard) > RETOLD_CHARACTERS
    rest = _rest_after(notice.text, ended.heard) if is_long else ""
    return replace(notice, text=rest, tries=1) if rest else notice


def _was_heard(notice: Notice, ended: events.ReplyEnded) -> bool:
    if notice.whole:  # by its letters too, in case the speech filter left some out
        return not ended.cut and _letters(notice.text) in _letters(ended.heard)
    return not ended.cut or (bool(ended.heard) and not _letters(ended.unheard))


def _rest_after(text: str, heard: str) -> str:
    """Return what follows the sentences that were heard, or nothing if they are not found in `heard`."""
    letters, so_far, start = _letters(heard), "", 0
    for end in SENTENCE_END.finditer(text):
        if (so_far := so_far + _letters(text[start : end.end()])) not in letters:
            break
        start = end.end()
    return text[start:] if start else ""


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text)
