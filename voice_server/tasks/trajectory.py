"""A task's messages, kept valid for any chat API: each tool call is followed by exactly one result."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile

from voice_server.cards import MASK, mask_cards
from voice_server.engines.entries import call_entry, opaque_field, without_opaque
from voice_server.engines.fitting import TurnTooLong
from voice_server.engines.protocols import Entry, Thought, ToolCall
from voice_server.engines.tokens import BYTES_PER_TOKEN
from voice_server.json_input import MAX_MESSAGE_BYTES, is_json_object

UNFINISHED = (
    "Unfinished: this tool is still running, and its result will come in a later message. "
    "To wait for it, answer with no text."
)
LATE_RESULT = "(The unfinished"  # opens a result that comes in the caller's role
SHORTENED_CHARACTERS = (400, 80)
CARD_CHARACTERS = 40  # the most that a card number takes, with what parts its digits
OLD_TURNS_SHARE = 0.5  # of the room, that they keep while a newer result has to be shortened
MOST_CALLS = 16  # in one thought
LONGEST_NAME = 100
TOO_LARGE = f"(more than {MAX_MESSAGE_BYTES} characters)"  # in the place of such arguments


class Trajectory:
    """A view of a task's list of messages, which it updates in place.

    Entries are replaced and never changed, so a shallow copy is a snapshot. Two marks are stored with them
    and never sent: `aside` on what only records a false start, and `corrects` on a correction of the request.
    """

    def __init__(self, entries: list[Entry]) -> None:
        self._entries = entries

    def add_events(self, events: Sequence[Entry]) -> None:
        assert not self.open_calls
        self._entries += events

    def add_thought(self, thought: Thought) -> None:
        """Add the model's message, with a new id for each call whose own is missing or taken."""
        assert not self.open_calls
        taken = {call["id"] for entry in self._entries for call in entry.get("tool_calls", [])}
        calls = []
        for call in thought.calls:
            if not call.id or call.id in taken:
                call = replace(call, id=secrets.token_hex(5)[:9])  # Mistral takes no other form
            taken.add(call.id)
            calls.append(call_entry(call))
        if calls or thought.text:
            entry = {"role": "assistant", "content": thought.text or None}
            self._entries.append(entry | ({"tool_calls": calls} if calls else opaque_field(thought.opaque)))

    def add_result(self, call_id: str, text: str, *, aside: bool = False) -> None:
        """Add a call's result. Results are kept in the order of the calls, whichever ends first."""
        start = self._last_thought()
        order = [call["id"] for call in self._entries[start]["tool_calls"]]
        result = {"role": "tool", "tool_call_id": call_id, "content": text} | (
            {"aside": True} if aside else {}
        )
        results = [*self._entries[start + 1 :], result]
        self._entries[start + 1 :] = sorted(results, key=lambda entry: order.index(entry["tool_call_id"]))

    @property
    def open_calls(self) -> list[ToolCall]:
        """The calls of the last thought that have no result yet."""
        start = self._last_thought()
        answered = {entry.get("tool_call_id") for entry in self._entries[start + 1 :]}
        calls = self._entries[start].get("tool_calls", []) if start >= 0 else []
        return [
            ToolCall(call["function"]["name"], call["function"]["arguments"], call["id"])
            for call in calls
            if call["id"] not in answered
        ]

    @property
    def results(self) -> dict[str, str]:
        """Each result so far, by the id of its call."""
        return {entry["tool_call_id"]: entry["content"] for entry in self._entries if entry["role"] == "tool"}

    def prompt(self, budget_tokens: int) -> list[Entry]:
        """Return the messages, shortened to fit. Raise `TurnTooLong` if the caller's newest words do not."""
        longest = max(budget_tokens, 0) * BYTES_PER_TOKEN  # so that no more is measured than could fit
        entries = [_shortened(e, longest) if e["role"] == "tool" else e for e in self._entries]
        return _joined(_compacted([_sendable(entry) for entry in entries], budget_tokens))

    def _last_thought(self) -> int:
        return max((i for i, entry in enumerate(self._entries) if entry["role"] == "assistant"), default=-1)


def event(text: str, *, aside: bool = False) -> Entry:
    """Return a message in the caller's role."""
    return {"role": "user", "content": text} | ({"aside": True} if aside else {})


def within_limits(call: ToolCall) -> ToolCall:
    """Return a model's call at a size that may be parsed, stored and shown to a model again."""
    arguments = call.arguments if len(call.arguments) <= MAX_MESSAGE_BYTES else TOO_LARGE
    return replace(call, name=call.name[:LONGEST_NAME], arguments=arguments)


def tokens_in(*things: object) -> int:
    """Estimate the tokens that these take as JSON. A maker's opaque data is mostly not read as tokens."""
    read = (
        without_opaque(thing) if isinstance(thing, dict) and "role" in thing else thing for thing in things
    )
    return (
        sum(len(json.dumps(thing, ensure_ascii=False).encode(errors="replace")) for thing in read)
        // BYTES_PER_TOKEN
    )


def clipped(text: str, characters: int) -> str:
    """Cut a text to a length, and say how much was left out."""
    if len(text) <= characters:
        return text
    start = start_of(text, characters)
    return f"{start}... ({len(text) - len(start)} more characters are left out)"


def start_of(text: str, characters: int) -> str:
    """Return a text's first characters, or fewer if the cut would go through a card number.

    The store knows a card only when it is whole, and would keep a part of one unmasked.
    """
    start = max(characters - CARD_CHARACTERS, 0)
    card = mask_cards(text[start : characters + CARD_CHARACTERS]).find(MASK)
    return text[: characters if card < 0 else min(start + card, characters)]


def _sendable(entry: Entry) -> Entry:
    """Remove an entry's marks, and any broken arguments, over which a server would refuse the request."""
    entry = {key: value for key, value in entry.items() if key not in ("aside", "corrects")}
    if "tool_calls" in entry:
        entry["tool_calls"] = [
            call if is_json_object(call["function"]["arguments"]) else _emptied(call)
            for call in entry["tool_calls"]
        ]
    return entry


def _emptied(call: Entry) -> Entry:
    return call | {"function": call["function"] | {"arguments": "{}"}}


def _compacted(entries: list[Entry], budget: int) -> list[Entry]:
    """Fit the entries to a budget of tokens.

    Old results shrink first, then old steps and old turns go whole. The caller's words are never cut.
    """
    if tokens_in(*entries) <= budget:
        return entries
    thoughts = [index for index, entry in enumerate(entries) if entry["role"] == "assistant"]
    newest = max(thoughts, default=0)
    for limit in SHORTENED_CHARACTERS:
        if tokens_in(*entries) > budget:
            entries[:newest] = [_shortened(e, limit) if e["role"] == "tool" else e for e in entries[:newest]]
    # The request, with its corrections, is the caller's last words with no answer between them.
    spoke = max((index for index, entry in enumerate(entries) if _is_turn(entry)), default=0)
    answered = max((at for at in thoughts if at < spoke and "tool_calls" not in entries[at]), default=0)
    old_turns = [[index] for index in range(answered) if entries[index]["role"] == "user"]
    steps = [list(range(at, at + 1 + len(entries[at].get("tool_calls", [])))) for at in thoughts]
    kept = dict(enumerate(entries))

    def drop(groups: list[list[int]], excess: int) -> None:
        for group in groups:
            if excess > 0 and group[0] in kept:
                excess -= tokens_in(*map(kept.pop, group))

    def over() -> int:
        return tokens_in(*kept.values()) - budget

    drop(steps[:-1], over())
    surplus = tokens_in(*(entries[index] for (index,) in old_turns)) - int(OLD_TURNS_SHARE * budget)
    drop(old_turns, min(surplus, over()))
    whole, limit = dict(kept), budget * BYTES_PER_TOKEN
    while over() > 0 and (limit := limit * 3 // 4) > SHORTENED_CHARACTERS[-1]:
        kept = {at: entry if _is_turn(entry) else _shortened(entry, limit) for at, entry in whole.items()}
    drop(old_turns, over())
    # A prompt must open with the caller, so what was answered to a dropped turn goes too.
    entries = list(dropwhile(lambda entry: entry["role"] != "user", kept.values()))
    if (tokens := tokens_in(*entries)) > budget:
        raise TurnTooLong(tokens, budget, "reasoner_context_tokens")
    return entries


def _is_turn(entry: Entry) -> bool:
    return bool(entry["role"] == "user" and not entry["content"].startswith(LATE_RESULT))


def _shortened(entry: Entry, limit: int) -> Entry:
    entry = entry | {"content": entry["content"] and clipped(entry["content"], limit)}
    if "tool_calls" in entry:
        calls = entry["tool_calls"]
        entry["tool_calls"] = [_emptied(c) if len(c["function"]["arguments"]) > limit else c for c in calls]
    return entry


def _joined(entries: Sequence[Entry]) -> list[Entry]:
    """Merge consecutive messages of the caller, since some chat templates demand alternating roles."""
    joined: list[Entry] = []
    for entry in entries:
        before = joined[-1]["role"] if joined else None
        if entry["role"] == before == "user":
            joined[-1] = joined[-1] | {"content": f"{joined[-1]['content']}\n{entry['content']}"}
        else:
            joined.append(entry)
    return joined
