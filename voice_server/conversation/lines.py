"""The lines of a history, and the messages that a model gets of them."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import dropwhile, groupby, takewhile
from operator import attrgetter
from typing import Literal

from voice_server.engines.entries import call_entry
from voice_server.engines.protocols import Entry, ToolCall
from voice_server.engines.tokens import cut_to, tokens_of_message
from voice_server.journal import steering
from voice_server.json_input import is_json_object

SHORTEST_TOKENS = 20  # of a line that is cut short
SENTENCE_IN_BRACKETS = re.compile(r"\(\s*+[^\W\d]\w*+[,:]?\s++[^\W\d]\S*+\s")

# "work" is a turn that went to a task, and all that was said for it. A "recap" is a finished task's
# request and result, for a model that is not shown the work itself.
Topic = Literal["talk", "work", "tool result", "recap"]


@dataclass(eq=False)
class Line:
    role: str
    text: str
    said: bool = True
    topic: Topic = "talk"
    key: str = ""
    after_reply: int | None = None  # a client added it when this reply had already been released
    verbatim: str = ""  # of a turn, whose text is as a model gets it
    call: ToolCall | None = None  # its text is the result, so the two are never parted
    clients_reply: int | None = None  # that called a client's function
    picture: bytes = b""  # a JPEG
    withheld: bool = False  # from models, since `on_turn` has not let it through
    summarised: bool = False
    _counted: tuple[str, int] | None = None  # a text, and the line's tokens with it

    @property
    def is_turn(self) -> bool:
        return self.said and self.role == "user"

    @property
    def leads_to_reply(self) -> bool:
        """Whether it is a call of one of the agent's own tools, or the words before one."""
        return self.key.startswith("lead-in ") or (bool(self.call) and self.topic == "work")

    @cached_property
    def has_valid_call(self) -> bool:
        return bool(self.call and is_json_object(self.call.arguments))

    @property
    def message(self) -> Entry:
        return {"role": self.role, "content": self.text} | (
            {"pictures": [self.picture]} if self.picture else {}
        )

    @property
    def tokens(self) -> int:
        if not self._counted or self._counted[0] is not self.text:
            arguments = [{"content": self.call.arguments}] if self.call else []
            self._counted = self.text, tokens_in(self.message, *arguments)
        return self._counted[1]


def in_transcript(line: Line) -> str:
    speaker = "Note" if not line.said else "Caller" if line.role == "user" else "Agent"
    return (
        f"{line.call.name} {line.call.arguments} gave: {line.text}"
        if line.call
        else f"{speaker}: {line.text}"
    )


def line_of(added: steering.HistoryAdded) -> Line:
    if added.role == "note":
        return Line("user", f"({added.text})", said=False)
    return said_line(added.role, added.text)


def said_line(role: str, text: str) -> Line:
    return Line(role, callers_words(text), verbatim=text) if role == "user" else Line(role, text)


def callers_words(text: str) -> str:
    """Return a turn as a model gets it. Notes are in brackets, so a typed one must not look like a note."""
    quoted = f"I typed this, brackets and all: {json.dumps(text, ensure_ascii=False)}"
    return quoted if SENTENCE_IN_BRACKETS.search(text) else text


def tokens_in(*messages: Entry) -> int:
    return sum(map(tokens_of_message, messages))


def tokens_of(lines: list[Line]) -> int:
    return sum(line.tokens for line in lines)


def newest_turns(lines: list[Line]) -> list[Line]:
    """Return the caller's last turns with no reply between them, newest first."""
    from_last = dropwhile(lambda line: not line.is_turn, reversed(lines))
    return [line for line in takewhile(lambda line: line.role == "user", from_last) if line.is_turn]


def lines_within(lines: list[Line], turns: list[Line], room: int) -> list[Line]:
    """Return the lines that fit: first the turns, whole or not at all, then the others, newest first."""
    kept: dict[Line, Line] = {}
    for line in [*turns, *(line for line in reversed(lines) if line not in turns)]:
        share = room - replace(line, text="").tokens
        if line.tokens <= room or line in turns[:1]:
            kept[line] = line
        elif not line.is_turn and share >= SHORTEST_TOKENS:
            kept[line] = replace(line, text=cut_to(line.text, share))
        else:
            continue
        room -= kept[line].tokens
    return [kept[line] for line in lines if line in kept]


def said_messages(lines: Iterable[Line]) -> list[Entry]:
    """Return spoken lines in the words that were said, with neighbours from one speaker joined."""
    return [
        {"role": role, "content": " ".join([line.verbatim or line.text for line in own])}
        for role, own in groupby(lines, attrgetter("role"))
    ]


def entries_of(lines: Iterable[Line]) -> list[Entry]:
    entries: list[Entry] = []
    is_unanswered = False
    for line in lines:
        role = "assistant" if line.call else line.role
        if role == "user" and is_unanswered:  # some APIs let only the assistant follow a result
            entries.append({"role": "assistant", "content": "..."})
        is_unanswered = bool(line.call) and line.clients_reply is None
        if not entries or entries[-1]["role"] != role:
            entries.append({"role": role, "content": "" if line.call else line.text})
        elif not line.call:
            entries[-1]["content"] += f" {line.text}"
        if line.picture:
            entries[-1].setdefault("pictures", []).append(line.picture)
        if call := line.call:
            entries[-1]["tool_calls"] = [
                call_entry(call if line.has_valid_call else replace(call, arguments="{}"))
            ]
            entries.append(line.message | {"tool_call_id": call.id})
    return entries
