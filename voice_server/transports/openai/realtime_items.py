"""A Realtime conversation's items, each tied to its line of the call's history."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from voice_server.journal.steering import ClientToolCalled, HistoryEdited, Place

from .session import Session
from .wire import MAX_EVENT_BYTES, Fields, Json, Name, Refusal, Text, checked, new_id, unsupported

MOST_ITEMS = 5000
LONGEST_TEXT = 32_000
ROUNDING_MS = 20
MOST_ANCHORS = 16  # earlier items that place a new one, since an item may have no line in the history
Content = Annotated[Text, Field(max_length=LONGEST_TEXT)]


class _Part(Fields):
    type: Literal["input_text", "output_text", "input_audio", "output_audio", "input_image"]
    text: Content | None = None
    transcript: Content | None = None
    audio: str | None = None


class Message(Fields):
    """A message item as a client sends it."""

    role: Literal["user", "assistant", "system"]
    content: list[_Part] = Field(max_length=64)


class _FunctionCall(Fields):
    # The history's other keys have a space, and a result must not be able to replace those lines.
    call_id: Name = Field(default_factory=lambda: new_id("call"), pattern=r"^\S+$")
    name: Name
    arguments: Content


class _FunctionOutput(Fields):
    call_id: Name
    output: Text = Field(max_length=MAX_EVENT_BYTES)


@dataclass
class Item:
    """One item of the conversation. `shown` is its JSON form."""

    shown: Json
    key: str  # of its line in the history
    audio_ms: int = 0
    words: list[tuple[int, str]] = field(default_factory=list)  # each with the audio's length at its end
    unanswered: str = ""  # the text of a client's own message, until a response is asked for
    awaits_result: bool = False  # the model has made this function call, and has had no answer
    is_forgotten: bool = False  # this function call has left the history with its result

    @property
    def id(self) -> str:
        return str(self.shown["id"])

    @property
    def line(self) -> str:
        """The key of the line that shows it. A function call and its result share one."""
        return str(self.shown.get("call_id", self.key))


class Items:
    """The conversation's items in order. Each change is reported to the clients."""

    def __init__(self, session: Session) -> None:
        self._session, self._send = session, session.call.send
        self._items: dict[str, Item] = {}

    @property
    def last(self) -> Item | None:
        return next(reversed(self._items.values()), None)

    def find(self, item_id: object, param: str = "item_id", code: str = "item_not_found") -> Item:
        if not isinstance(item_id, str) or not (item := self._items.get(item_id)):
            raise Refusal(code, f"There is no item {str(item_id)[:64]!r}.", param)
        return item

    def with_key(self, key: str) -> Item | None:
        return next((item for item in self._items.values() if item.key == key), None)

    def begin(self, fields: Json, key: str = "", item_id: str | None = None, at: int | None = None) -> Item:
        """Add an item that is in progress, at an index or else at the end."""
        item_id = item_id or new_id("item")
        shown = {"id": item_id, "object": "realtime.item", "status": "in_progress"} | fields
        items, item = list(self._items.items()), Item(shown, key or f"item {item_id}")
        items.insert(len(items) if at is None else at, (item_id, item))
        self._items = dict(items)
        self._session.emit("conversation.item.added", previous_item_id=self._id_before(item), item=shown)
        return item

    def finish(self, item: Item, status: str = "completed") -> None:
        item.shown["status"] = status
        self._session.emit("conversation.item.done", previous_item_id=self._id_before(item), item=item.shown)

    def add(self, fields: Json, key: str = "", item_id: str | None = None, at: int | None = None) -> Item:
        self.finish(item := self.begin(fields | {"status": "completed"}, key, item_id, at))
        return item

    def check_place(self, given: Json, after: object) -> tuple[str | None, int]:
        """Check that a new item can be added. Return the id that the client chose, if any, and its index."""
        if len(self._items) >= MOST_ITEMS:
            raise Refusal("conversation_too_long", f"The conversation has {MOST_ITEMS} items.")
        if (item_id := given.get("id")) is not None and (not isinstance(item_id, str) or len(item_id) > 200):
            raise Refusal("invalid_value", "item.id must be a string of up to 200 characters.", "item.id")
        if item_id in self._items:
            raise Refusal("item_create_duplicate_item_id", "Another item has that id.", "item.id")
        if after in (None, "root"):
            return item_id, 0 if after else len(self._items)
        return item_id, list(self._items).index(self.find(after, "previous_item_id").id) + 1

    def add_message(self, message: Message, item_id: str | None, at: int) -> Item:
        """Add a client's message. A system message becomes a note, never one of the model's instructions."""
        parts = [_shown_part(message.role, part) for part in message.content]
        item = self.add({"type": "message", "role": message.role, "content": parts}, item_id=item_id, at=at)
        if text := " ".join(part.text or part.transcript or "" for part in message.content).strip():
            self.remember(item, text, self._place_of(at))
        return item

    def remember(self, item: Item, text: str, after: Place = None) -> None:
        """Add an item's text to the call's history."""
        role = item.shown["role"]
        self._session.add_to_history(item.key, "note" if role == "system" else role, text, after)
        item.unanswered = text if role == "user" else ""

    def add_function_item(self, given: Json, item_id: str | None, at: int) -> None:
        if (kind := given.get("type")) == "function_call":
            call = checked(_FunctionCall, given, "item")
            self.add({"type": kind, **call.model_dump()}, call.call_id, item_id, at)
            self._send(ClientToolCalled(call.call_id, call.name, call.arguments, after=self._place_of(at)))
        elif kind == "function_call_output":
            self._add_result(checked(_FunctionOutput, given, "item"), item_id, at)
        else:
            raise unsupported(f"items of type {str(kind)[:64]!r}", "item.type")

    def _add_result(self, result: _FunctionOutput, item_id: str | None, at: int) -> None:
        if not (asked := self.with_key(result.call_id)) or asked.shown["type"] != "function_call":
            raise Refusal("invalid_tool_call_id", "No function call has that call_id.", "item.call_id")
        result.output = result.output[:LONGEST_TEXT]
        self.add({"type": "function_call_output", **result.model_dump()}, item_id=item_id, at=at)
        if asked.is_forgotten:
            self._send(ClientToolCalled(result.call_id, asked.shown["name"], asked.shown["arguments"]))
        # A result that the model waits for goes last in the history, or it would never be told.
        after = None if asked.awaits_result else self._place_of(at)
        asked.awaits_result = asked.is_forgotten = False
        self._send(HistoryEdited(result.call_id, result.output or "(empty)", after))

    def _id_before(self, item: Item) -> str | None:
        ids = [None, *self._items]
        return ids[ids.index(item.id) - 1] if item.id in self._items else None

    def _place_of(self, at: int) -> Place:
        """Return where the item at an index belongs in the history. A call is there where its result is."""
        lines = [item.line for item in self._items.values()]
        if at == len(lines) - 1:
            return None
        later = set(lines[at:])
        return tuple(line for line in reversed(lines[:at]) if line not in later)[:MOST_ANCHORS]

    def delete(self, item: Item) -> None:
        del self._items[item.id]
        self._session.emit("conversation.item.deleted", item_id=item.id)

    def forget(self, item: Item) -> None:
        """Delete an item, and its line of the history."""
        self.delete(item)
        if asked := self.with_key(item.line):
            asked.is_forgotten = True
        self._send(HistoryEdited(item.line, None))

    def truncate(self, item: Item, end_ms: int) -> None:
        """Cut an assistant's item at `end_ms`, and keep in the history only the words up to there."""
        content = item.shown.get("content") or [{}]
        if item.shown.get("role") != "assistant" or content[0].get("type") != "output_audio":
            raise Refusal("invalid_value", "Only the assistant's audio can be truncated.", "item_id")
        if end_ms > item.audio_ms + ROUNDING_MS:
            message = f"The item has only {item.audio_ms} ms of audio."
            raise Refusal("invalid_value", message, "audio_end_ms")
        item.audio_ms, item.words = end_ms, [each for each in item.words if each[0] <= end_ms]
        content[0]["transcript"] = "".join(words for _, words in item.words)
        self._send(HistoryEdited(item.key, content[0]["transcript"].strip()))
        self._session.emit(
            "conversation.item.truncated", item_id=item.id, content_index=0, audio_end_ms=end_ms
        )


def _shown_part(role: str, part: _Part) -> Json:
    if role == "user" and part.type == "input_audio":
        return {"type": "input_audio", "transcript": part.transcript}
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": kind, "text": part.text or part.transcript or ""}
