"""The conversation as the caller experienced it, and the fast model's prompts."""

import json
import re
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, takewhile
from typing import Literal

from voice_server.conversation.digest import digest
from voice_server.engines.protocols import GO_ON, OPENING, Entry, Message
from voice_server.engines.tokens import BYTES_PER_TOKEN, cut_to, tokens_of_message
from voice_server.journal import events, steering

DIGEST_SHARE = 0.15
KEPT_SHARE = 0.5  # old turns go in large steps, so that the model's prompt cache rarely misses
SHORTEST_TOKENS = 20  # of a line that is cut short
NO_RESULT = "(There is no result yet.)"
SENTENCE_IN_BRACKETS = re.compile(r"\(\s*+[^\W\d]\w*+[,:]?\s++[^\W\d]\S*+\s")

# "work" is a turn that went to a task, and all that was said for it. A "recap" is a finished task's
# request and result, for a model that is not shown the work itself.
Topic = Literal["talk", "work", "tool result", "recap"]


@dataclass(eq=False)
class _Line:
    role: str
    text: str
    said: bool = True
    topic: Topic = "talk"
    key: str = ""
    after_reply: int | None = None  # a client added it when this reply had already been released
    verbatim: str = ""  # of a turn, whose text is as a model gets it
    call: steering.ClientToolCalled | None = None  # its text is the result, so the two are never parted

    @property
    def is_turn(self) -> bool:
        return self.said and self.role == "user"

    @property
    def message(self) -> Message:
        return {"role": self.role, "content": self.text}

    @property
    def tokens(self) -> int:
        return tokens_in(self.message, *([{"content": self.call.arguments}] if self.call else []))


class History:
    """The lines of a call, and the prompts that are made of them.

    Args:
        budget_tokens: Returns how many tokens a prompt may take.
        topics: Returns the topics of the lines that the model is shown.
    """

    def __init__(self, budget_tokens: Callable[[], int], topics: Callable[[], Container[Topic]]) -> None:
        self.instructions = ""
        self._all_tokens, self._topics = budget_tokens, topics
        self._lines: list[_Line] = []
        self._early_edits: dict[str, str | None] = {}  # of a reply that has not ended yet
        self._topic: Topic = "talk"  # of the agent's next words
        self._released: int | None = None  # the newest reply
        self._first_in_prompt = 0
        self._digest: list[_Line] = []

    @property
    def messages(self) -> list[Message]:
        """Everything said and heard. Roles alternate: neighbours from one speaker are joined."""
        return _entries(replace(line, text=line.verbatim or line.text) for line in self._lines if line.said)

    def note(self, text: str, role: str = "user", topic: Topic = "talk") -> None:
        """Add a line for the model alone. It is no event, because the caller's client can read those."""
        self._lines.append(_Line(role, text, said=False, topic=topic))

    def prompt(self, open_turn: str = "", reply: int = 0) -> list[Entry]:
        """Return the instructions and the newest messages that fit, then the words of an unfinished turn.

        The newest turn is always there whole, even if the prompt is then too long. What a client added
        after `reply` was released is left for the next one.
        """
        system, topics = {"role": "system", "content": self.instructions}, self._topics()
        budget = max(self._all_tokens() - tokens_in(system), 0)
        kept = self._lines[self._first_in_prompt :]
        recent = [line for line in kept if line.topic in topics and line.after_reply != reply]
        recent += [_Line("user", open_turn)] if open_turn else []
        room, lines = budget - tokens_in(OPENING, GO_ON), self._digest + recent
        if _tokens(lines) > room:
            lines = self._compacted(recent, budget, room)
        entries = _entries(lines)
        if not entries or entries[0]["role"] == "assistant":
            entries.insert(0, OPENING)
        if entries[-1]["role"] == "assistant":
            entries.append(GO_ON)
        return [system, *entries]

    def _compacted(self, recent: list[_Line], budget: int, room: int) -> list[_Line]:
        turns, first, tokens = _newest_turns(recent), 0, _tokens(recent)
        last = recent.index(turns[-1]) if turns else len(recent) - 1
        while first < last and (tokens > KEPT_SHARE * budget or recent[first].role != "user"):
            tokens, first = tokens - recent[first].tokens, first + 1
        if first:
            self._first_in_prompt = self._lines.index(recent[first - 1], self._first_in_prompt) + 1
        old, topics = self._lines[: self._first_in_prompt], self._topics()
        dropped = (line.text for line in old if line.is_turn and line.topic in topics)
        kept = digest(dropped, int(DIGEST_SHARE * budget * BYTES_PER_TOKEN))
        self._digest = [_Line("user", kept)] if kept else []
        return _within(self._digest + recent[first:], turns, room)

    def read(self, event: events.Event) -> None:
        """Add, change or remove the lines that an event bears on."""
        match event:
            case events.TurnEnded(turn=turn, text=text):
                self._lines.append(
                    _Line("user", callers_words(text.strip()), key=turn_key(turn), verbatim=text.strip())
                )
                self._topic = "talk"
            case events.Routed(route=route) if route != "chat":
                for line in [line for line in self._lines if line.is_turn][-1:]:
                    line.topic = "work"
                self._topic = "work"
            case events.NoticeTaken():
                self._topic = "work"
            case events.ReplyEnded():
                self._add_reply(event)
            case events.TurnReopened(turn=turn):
                self._edit(turn_key(turn), None)
            case steering.ClientToolCalled(call=key):
                self._lines.append(_Line("tool", NO_RESULT, said=False, key=key, call=event))
            case events.ReplyReleased(reply=reply):
                self._released = reply
            case steering.HistoryAdded():
                self._lines.append(replace(_line_of(event), key=event.key, after_reply=self._released))
            case steering.HistoryEdited(key=key, text=edited):
                self._edit(key, edited)

    def _add_reply(self, ended: events.ReplyEnded) -> None:
        """Add what was heard of a reply, before the function calls that it led up to."""
        if heard := (self._early_edits.pop(key := reply_key(ended.reply), ended.heard) or "").strip():
            place = len(self._lines)
            while place and (call := self._lines[place - 1].call) and call.reply == ended.reply:
                place -= 1
            self._lines.insert(place, _Line("assistant", heard, topic=self._topic, key=key))

    def _edit(self, key: str, text: str | None) -> None:
        if not (line := next((line for line in reversed(self._lines) if line.key == key), None)):
            self._early_edits[key] = text
        elif text and not line.call:
            line.text, line.verbatim = callers_words(text) if line.is_turn else text, text
        else:
            self._first_in_prompt -= self._lines.index(line) < self._first_in_prompt
            self._lines.remove(line)
            if text:  # a result is news, whatever has been said since its call
                self._lines.append(replace(line, text=text))


def _line_of(added: steering.HistoryAdded) -> _Line:
    if added.role == "note":
        return _Line("user", f"({added.text})", said=False)
    if added.role == "user":
        return _Line("user", callers_words(added.text), verbatim=added.text)
    return _Line(added.role, added.text)


def callers_words(text: str) -> str:
    """Return a turn as a model gets it. Notes are in brackets, so a typed one must not look like a note."""
    quoted = f"I typed this, brackets and all: {json.dumps(text, ensure_ascii=False)}"
    return quoted if SENTENCE_IN_BRACKETS.search(text) else text


def as_notes(messages: Sequence[Entry]) -> list[Entry]:
    """Rewrite tool messages as notes, for a model that is offered no tools and may not know them."""
    plain: list[Entry] = []
    for message in messages:
        role, text = message["role"], message["content"] or ""
        if role == "tool":
            role, text = "user", f"(A function gave: {text})"
        if plain and plain[-1]["role"] == role:
            plain[-1]["content"] += f" {text}"
        elif text or "tool_calls" not in message:
            plain.append({"role": role, "content": text})
    return plain


def turn_key(turn: int) -> str:
    return f"turn {turn}"


def reply_key(reply: int) -> str:
    return f"reply {reply}"


def tokens_in(*messages: Entry) -> int:
    return sum(map(tokens_of_message, messages))


def _tokens(lines: list[_Line]) -> int:
    return sum(line.tokens for line in lines)


def _newest_turns(lines: list[_Line]) -> list[_Line]:
    """Return the caller's last turns with no reply between them, newest first."""
    from_last = dropwhile(lambda line: not line.is_turn, reversed(lines))
    return [line for line in takewhile(lambda line: line.role == "user", from_last) if line.is_turn]


def _within(lines: list[_Line], turns: list[_Line], room: int) -> list[_Line]:
    """Return the lines that fit: first the turns, whole or not at all, then the others, newest first."""
    kept: dict[_Line, _Line] = {}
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


def _entries(lines: Iterable[_Line]) -> list[Entry]:
    entries: list[Entry] = []
    for line in lines:
        role = "assistant" if line.call else line.role
        if not entries or entries[-1]["role"] != role:
            entries.append({"role": role, "content": "" if line.call else line.text})
        elif not line.call:
            entries[-1]["content"] += f" {line.text}"
        if call := line.call:
            function = {"name": call.tool, "arguments": call.arguments}
            entries[-1]["tool_calls"] = [{"id": call.call, "type": "function", "function": function}]
            entries.append(line.message | {"tool_call_id": call.call})
    return entries
