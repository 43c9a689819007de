"""The conversation as the caller experienced it, derived from the journal."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import dropwhile, takewhile

from voice_server.call.digest import digest
from voice_server.engines.protocols import GO_ON, OPENING, Entry, Message
from voice_server.engines.tokens import BYTES_PER_TOKEN, cut_to, tokens_of_message
from voice_server.journal import events, steering
from voice_server.journal.journal import Journal
from voice_server.tasks.prompts import callers_words

DIGEST_SHARE = 0.15
KEPT_SHARE = 0.5  # old turns go in large steps, so that the model's prompt cache rarely misses
SHORTEST_TOKENS = 20  # of a line that is cut short
NO_RESULT = "(There is no result yet.)"


@dataclass(eq=False)
class _Line:
    role: str
    text: str
    said: bool = True
    prompted: bool = True
    key: str = ""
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
    """With `talk_only`, the prompt leaves out the turns that went to tasks, and all that was said for them.

    A small model that sees an unanswered request makes up its result, or apologises for it.
    """

    def __init__(
        self,
        journal: Journal,
        instructions: str,
        budget_tokens: Callable[[], int],
        *,
        talk_only: bool = False,
    ):
        self.instructions = instructions
        self._journal, self._talk_only, self._all_tokens = journal, talk_only, budget_tokens
        self._lines: list[_Line] = []
        self._early_edits: dict[str, str | None] = {}  # of a reply that has not ended yet
        self._events_read = 0
        self._about_work = False  # the agent's next words are
        self._first_in_prompt = 0
        self._digest: list[_Line] = []

    @property
    def messages(self) -> list[Message]:
        """Everything said and heard. Roles alternate: neighbours from one speaker are joined."""
        return _entries(
            replace(line, text=line.verbatim or line.text) for line in self._caught_up() if line.said
        )

    def note(self, text: str, role: str = "user") -> None:
        """Something for the model to know from here on, that was not said just so."""
        self._caught_up().append(_Line(role, text, said=False))

    def prompt(self, open_turn: str = "") -> list[Entry]:
        """The instructions and the newest messages that fit, with words of a turn that has not ended.

        The newest turn is always there whole, even if the prompt is then too long.
        """
        system = {"role": "system", "content": self.instructions}
        budget = max(self._all_tokens() - tokens_in(system), 0)
        recent = [line for line in self._caught_up()[self._first_in_prompt :] if line.prompted]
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
        dropped = (
            line.text for line in self._lines[: self._first_in_prompt] if line.is_turn and line.prompted
        )
        kept = digest(dropped, int(DIGEST_SHARE * budget * BYTES_PER_TOKEN))
        self._digest = [_Line("user", kept)] if kept else []
        return _within(self._digest + recent[first:], turns, room)

    def _caught_up(self) -> list[_Line]:
        for event in self._journal.events[self._events_read :]:
            self._read(event)
        self._events_read = len(self._journal.events)
        return self._lines

    def _read(self, event: events.Event) -> None:
        match event:
            case events.TurnEnded(turn=turn, text=text):
                self._lines.append(
                    _Line("user", callers_words(text.strip()), key=turn_key(turn), verbatim=text.strip())
                )
                self._about_work = False
            case events.Routed(route=route) if self._talk_only and route != "chat":
                for line in [line for line in self._lines if line.is_turn][-1:]:
                    line.prompted = False
                self._about_work = True
            case events.NoticeTaken():
                self._about_work = self._talk_only
            case events.ReplyEnded():
                self._add_reply(event)
            case events.TurnReopened(turn=turn):
                self._edit(turn_key(turn), None)
            case steering.ClientToolCalled(call=key):
                self._lines.append(_Line("tool", NO_RESULT, said=False, key=key, call=event))
            case steering.HistoryAdded(key=key, role="note", text=text):
                self._lines.append(_Line("user", f"({text})", said=False, key=key))
            case steering.HistoryAdded(key=key, role="user", text=text):
                self._lines.append(_Line("user", callers_words(text), key=key, verbatim=text))
            case steering.HistoryAdded(key=key, role=role, text=text):
                self._lines.append(_Line(role, text, key=key))
            case steering.HistoryEdited(key=key, text=edited):
                self._edit(key, edited)

    def _add_reply(self, ended: events.ReplyEnded) -> None:
        """It goes before the calls that it led up to."""
        if heard := (self._early_edits.pop(key := reply_key(ended.reply), ended.heard) or "").strip():
            place = len(self._lines)
            while place and (call := self._lines[place - 1].call) and call.reply == ended.reply:
                place -= 1
            self._lines.insert(place, _Line("assistant", heard, prompted=not self._about_work, key=key))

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


def turn_key(turn: int) -> str:
    return f"turn {turn}"


def reply_key(reply: int) -> str:
    return f"reply {reply}"


def tokens_in(*messages: Entry) -> int:
    return sum(map(tokens_of_message, messages))


def _tokens(lines: list[_Line]) -> int:
    return sum(line.tokens for line in lines)


def _newest_turns(lines: list[_Line]) -> list[_Line]:
    """The caller's last turns with no reply between them, newest first."""
    from_last = dropwhile(lambda line: not line.is_turn, reversed(lines))
    return [line for line in takewhile(lambda line: line.role == "user", from_last) if line.is_turn]


def _within(lines: list[_Line], turns: list[_Line], room: int) -> list[_Line]:
    """The turns are given room first, and are whole or absent. Then the other lines, newest first."""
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
