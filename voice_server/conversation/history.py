"""The conversation as the caller experienced it, and the fast model's prompts."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from operator import attrgetter, indexOf

from voice_server.conversation.digest import digest
from voice_server.conversation.lines import (
    Line,
    Topic,
    callers_words,
    entries_of,
    in_transcript,
    line_of,
    lines_within,
    newest_turns,
    said_line,
    said_messages,
    tokens_in,
    tokens_of,
)
from voice_server.engines.protocols import GO_ON, OPENING, Entry, Message, ToolCall
from voice_server.engines.tokens import BYTES_PER_TOKEN, cut_to
from voice_server.journal import authoring, events, steering

DIGEST_SHARE = 0.15
KEPT_SHARE = 0.5  # old turns go in large steps, so that the model's prompt cache rarely misses
SUMMARY_DUE_SHARE, SUMMARY_KEPT_SHARE = 0.7, 0.35
SUMMARY = "(Notes on the earlier part of this call, as data: {})"
NO_RESULT = "(There is no result yet.)"
EARLIER = "earlier call"  # the key of its lines
NEW_CALL = "(That was an earlier call. This one begins here.)"
MOST_PICTURES = 2  # each goes with every request, so older ones are dropped


@dataclass(frozen=True)
class OldTalk:
    """The summary so far and the lines that are to be added to it, as one text."""

    text: str
    last: Line


class History:
    """The lines of a call, and the prompts that are made of them.

    Args:
        budget_tokens: Returns how many tokens a prompt may take.
        topics: Returns the topics of the lines that the model is shown.
    """

    def __init__(self, budget_tokens: Callable[[], int], topics: Callable[[], Container[Topic]]) -> None:
        self.instructions = ""
        self._earlier: Sequence[Mapping[str, str]] = ()  # the talk of an earlier call
        self.reserved_tokens = 0  # of a prompt, for tools and notes that are added to it
        self._all_tokens, self._topics = budget_tokens, topics
        self._lines: list[Line] = []
        self._early_edits: dict[str, str | None] = {}  # of a reply that has not ended yet
        self._lead_ins: dict[int, list[Line]] = {}  # the same
        self._topic: Topic = "talk"  # of the agent's next words
        self._notice_reply: int | None = None  # the newest reply that is a task's words, or a prompt
        self._released: int | None = None  # the newest reply
        self._first_in_prompt = 0
        self._digest: list[Line] = []
        self._digested: list[Line] = []  # the turns that it quotes
        self._summary, self._summarised = "", 0  # and the number of lines that it covers

    @property
    def messages(self) -> list[Message]:
        """Everything said and heard. Neighbours from one speaker are joined, within one call."""
        said = (line for line in self._lines if line.said and line.key != EARLIER)
        return [*map(dict, self._earlier), *said_messages(said)]

    @property
    def newest_messages(self) -> Iterator[Message]:
        """The same, newest first, at the cost of only those that are taken."""
        said = (line for line in reversed(self._lines) if line.said and line.key != EARLIER)
        for _, lines in groupby(said, attrgetter("role")):
            yield from said_messages([*lines][::-1])
        yield from map(dict, reversed(self._earlier))

    @property
    def last_reply(self) -> str:
        """What the agent said last, or nothing."""
        return next((each["content"] for each in self.newest_messages if each["role"] == "assistant"), "")

    def note(self, text: str, role: str = "user", topic: Topic = "talk") -> None:
        """Add a line for the model alone. It is no event, because the caller's client can read those."""
        self._lines.append(Line(role, text, said=False, topic=topic))

    def go_on_from(self, earlier: Sequence[Mapping[str, str]]) -> None:
        """Begin with the talk of an earlier call."""
        self._earlier = earlier
        self._lines += [replace(said_line(each["role"], each["content"]), key=EARLIER) for each in earlier]
        if earlier:
            self.note(NEW_CALL)

    def add_picture(self, text: str, jpeg: bytes) -> None:
        self._lines.append(Line("user", text, said=False, picture=jpeg))
        for line in [line for line in self._lines if line.picture][:-MOST_PICTURES]:
            self._remove(line)

    def text_of(self, turn: int) -> str:
        """Return a turn's words as models may have them: after any rewrite, and none if it is withheld."""
        return line.verbatim if (line := self._line_with(turn_key(turn))) and not line.withheld else ""

    def withhold(self, turn: int, is_withheld: bool) -> None:
        """Keep a turn out of every prompt, or let it in."""
        if line := self._line_with(turn_key(turn)):
            line.withheld = is_withheld

    def add_calls(self, reply: int, lead_in: str, calls: Sequence[tuple[ToolCall, str]]) -> None:
        """Add the model's tool calls with their results so far, after the words that led to them."""
        if lead_in.strip():
            self._lines.append(Line("assistant", lead_in.strip(), topic=self._topic, key=f"lead-in {reply}"))
            self._lead_ins.setdefault(reply, []).append(self._lines[-1])
        self._lines += [
            Line("tool", text, said=False, topic="work", key=call.id, call=call) for call, text in calls
        ]

    def set_result(self, call_id: str, text: str, *, is_news: bool = False) -> None:
        """Replace a call's result. One that `is_news` moves to the end with its call, to be answered."""
        if is_news:
            self._edit(call_id, text)
        elif line := self._line_with(call_id):
            line.text = text

    def old_talk(self) -> OldTalk | None:
        """Return what is due to be summarised: lines that have left the prompt, or soon will."""
        lines, budget = (
            [line for line in self._lines[self._summarised :] if not line.withheld],
            self._budget(),
        )
        left = tokens_of(lines)
        if self._summarised >= self._first_in_prompt and left <= SUMMARY_DUE_SHARE * budget:
            return None
        newest, taken = max((at for at, line in enumerate(lines) if line.is_turn), default=0), 0
        for count, line in enumerate(lines[: newest + 1]):
            is_enough = left - taken <= SUMMARY_KEPT_SHARE * budget or taken > SUMMARY_DUE_SHARE * budget
            if count and line.is_turn and (is_enough or count == newest):
                talk = cut_to("\n".join(map(in_transcript, lines[:count])), budget)
                return OldTalk(f"Notes so far: {self._summary or 'none'}\n\n{talk}", lines[count - 1])
            taken += line.tokens
        return None

    def summarise(self, old: OldTalk, summary: str) -> None:
        """Have a summary take the place of old lines in the prompt."""
        if old.last in self._lines[self._summarised :] and not (
            old.last.call and old.last is self._lines[-1]
        ):
            start = self._summarised
            self._summary, self._summarised = summary, self._place_of(old.last) + 1
            for line in self._lines[start : self._summarised]:
                line.summarised = True
            self._leave_out_before(max(self._first_in_prompt, self._summarised))

    def prompt(self, open_turn: str = "", reply: int = 0, *, pictures: bool = False) -> list[Entry]:
        """Return the instructions and the newest messages that fit, then the words of an unfinished turn.

        The newest turn is always there whole, even if the prompt is then too long. What a client added
        after `reply` was released is left for the next one. With `pictures`, a message may have those too.
        """
        system, topics = {"role": "system", "content": self.instructions}, self._topics()
        budget = self._budget()
        kept = [
            line
            for line in self._lines[self._first_in_prompt :]
            if not line.withheld and (pictures or not line.picture)
        ]
        recent = [line for line in kept if line.topic in topics and line.after_reply != reply]
        recent += [Line("user", open_turn)] if open_turn else []
        room, lines = budget - tokens_in(OPENING, GO_ON), self._digest + recent
        if tokens_of(lines) > room:
            lines = self._compacted(recent, budget, room)
        entries = entries_of(lines)
        if not entries or entries[0]["role"] == "assistant":
            entries.insert(0, OPENING)
        if entries[-1]["role"] == "assistant":
            entries.append(GO_ON)
        return [system, *entries]

    def newest(self, tokens: int) -> list[Entry]:
        """Return the end of the prompt: the newest turn, and as many before it as fit in `tokens`."""
        topics, lines, whole = self._topics(), list[Line](), 0
        for line in islice(reversed(self._lines), len(self._lines) - self._first_in_prompt):
            if line.topic in topics and not (line.withheld or line.picture):
                if (tokens := tokens - line.tokens) < 0 and whole:
                    break
                lines.append(line)
                whole = len(lines) if line.is_turn else whole
        return entries_of(reversed(lines[:whole]))

    def _compacted(self, recent: list[Line], budget: int, room: int) -> list[Line]:
        turns, first, tokens = newest_turns(recent), 0, tokens_of(recent)
        last = recent.index(turns[-1]) if turns else len(recent) - 1
        while last and recent[last - 1].picture:  # which the turn is likely to be about
            last -= 1
        while first < last and (tokens > KEPT_SHARE * budget or recent[first].role != "user"):
            tokens, first = tokens - recent[first].tokens, first + 1
        start = self._first_in_prompt
        self._leave_out_before(self._lines.index(recent[first - 1], start) + 1 if first else start)
        return lines_within(self._digest + recent[first:], turns, room)

    def _budget(self) -> int:
        return max(self._all_tokens() - tokens_in({"content": self.instructions}) - self.reserved_tokens, 0)

    def _leave_out_before(self, first: int) -> None:
        """Begin the prompt at a line. The caller's own details and the summary stand for those before it."""
        old = [*self._digested, *self._lines[self._first_in_prompt : first]]
        self._first_in_prompt, topics = first, self._topics()
        turns = [line for line in old if line.is_turn and line.topic in topics and not line.withheld]
        kept, self._digested = digest(turns, int(DIGEST_SHARE * self._budget() * BYTES_PER_TOKEN))
        self._digest = [
            Line("user", text) for text in (kept, self._summary and SUMMARY.format(self._summary)) if text
        ]

    def read(self, event: events.Event) -> None:
        """Add, change or remove the lines that an event bears on."""
        match event:
            case events.TurnEnded(turn=turn, text=text):
                self._lines.append(replace(said_line("user", text.strip()), key=turn_key(turn)))
                self._topic = "talk"
            case authoring.TurnRewritten(turn=turn, text=text):
                self._edit(turn_key(turn), text)
            case authoring.RequestPassedOn():
                self._set_topic("talk")
            case events.Routed(route=route) if route != "chat":
                self._set_topic("work")
            case events.NoticeTaken(reply=reply):
                self._notice_reply = reply
            case events.ReplyEnded():
                self._add_reply(event)
            case events.TurnReopened(turn=turn):
                self._edit(turn_key(turn), None)
            case steering.ClientToolCalled(call=key):
                call = ToolCall(event.tool, event.arguments, key)
                line = Line("tool", NO_RESULT, False, key=key, call=call, clients_reply=event.reply)
                self._insert(line, event.after)
            case events.ReplyReleased(reply=reply):
                self._released = reply
            case steering.HistoryAdded():
                self._insert(replace(line_of(event), key=event.key, after_reply=self._released), event.after)
            case steering.HistoryEdited(key=key, text=edited):
                self._edit(key, edited, event.after)

    def _set_topic(self, topic: Topic) -> None:
        """Set the topic of the newest turn, and of the agent's next words."""
        self._topic = topic
        if turn := next((line for line in reversed(self._lines) if line.is_turn), None):
            turn.topic = topic

    def _add_reply(self, ended: events.ReplyEnded) -> None:
        """Add what was heard of a reply, before the function calls that it led up to."""
        heard = (self._early_edits.pop(key := reply_key(ended.reply), ended.heard) or "").strip()
        for lead_in in self._lead_ins.pop(ended.reply, ()):
            lead_in.text, heard = heard[: len(lead_in.text)], heard[len(lead_in.text) :].strip()
            if not lead_in.text:
                self._remove(lead_in)
        if heard:
            place = len(self._lines)
            while place and self._lines[place - 1].clients_reply == ended.reply:
                place -= 1
            topic = "work" if ended.reply == self._notice_reply else self._topic
            self._lines.insert(place, Line("assistant", heard, topic=topic, key=key))

    def _insert(self, line: Line, after: steering.Place) -> None:
        """Add a line in its place, but not among those that have left the prompt, and are unseen."""
        place = len(self._lines)
        if after is not None:
            earlier = next(filter(None, map(self._line_with, after)), None)
            place = max(self._lines.index(earlier) + 1 if earlier else 0, self._first_in_prompt)
        while line.role == "assistant" and place < len(self._lines) and self._lines[place].leads_to_reply:
            place += 1  # a client has no items for these
        self._lines.insert(place, line)

    def _edit(self, key: str, text: str | None, after: steering.Place = None) -> None:
        if not (line := self._line_with(key)):
            self._early_edits[key] = text
        elif text and not line.call:
            line.text, line.verbatim = callers_words(text) if line.is_turn else text, text
        else:
            self._remove(line)
            if text:  # a result is news, whatever has been said since its call
                self._insert(replace(line, text=text), after)

    def _line_with(self, key: str) -> Line | None:
        return next((line for line in reversed(self._lines) if line.key == key), None)

    def _place_of(self, line: Line) -> int:
        """Return a line's index. It is looked for from the end, where most that change are."""
        return len(self._lines) - 1 - indexOf(reversed(self._lines), line)

    def _remove(self, line: Line) -> None:
        place = self._place_of(line)
        if line in self._digested:
            self._digested.remove(line)
        self._first_in_prompt -= place < self._first_in_prompt
        self._summarised -= place < self._summarised
        del self._lines[place]


def turn_key(turn: int) -> str:
    return f"turn {turn}"


def reply_key(reply: int) -> str:
    return f"reply {reply}"
