"""One response of a Realtime model: its parts as they arrive, how it ended, and how much of it was heard."""

import asyncio
import base64

from voice_server.audio.frames import AGENT_RATE
from voice_server.audio.pcm import PcmReader
from voice_server.engines.protocols import Speech, ToolCall
from voice_server.errors import EngineError
from voice_server.journal.events import Usage
from voice_server.speaking.audio_model import Part

from .connection import Json, in_words

MOST_CALLS = MOST_MESSAGES = 64  # in one response


class Response:
    """Reads a response's events into `parts`, which end with None, or with the error that it failed by."""

    def __init__(self, reply: int, request: str) -> None:
        self.reply, self.request = reply, request  # the latter is the id of its `response.create`
        self.id: str | None = None
        self.parts: asyncio.Queue[Part | EngineError | None] = asyncio.Queue()
        self.done = asyncio.Event()
        self.calls: list[ToolCall] = []  # that the model has no result for
        self.unwanted = False
        self.heard_ms: int | None = None  # once it is known to have been cut
        self._samples: dict[str, int] = {}  # of each message, in the order in which they are played
        self._pcm, self._space = PcmReader(), ""

    @property
    def has_sound(self) -> bool:
        return any(self._samples.values())

    def read(self, event: Json) -> None:
        match event:
            case {"type": "response.output_item.added", "item": {"type": "message", "id": str(item)}} if (
                len(self._samples) < MOST_MESSAGES
            ):
                self._space, self._samples[item] = " " * bool(self._samples), 0
            case {"type": "response.output_audio.delta", "delta": str(audio)}:
                samples = self._pcm.read(base64.b64decode(audio))
                message = event.get("item_id") or next(reversed(self._samples), "")
                self._samples[message] = self._samples.get(message, 0) + len(samples)
                self._put(Speech(samples, AGENT_RATE))
            case {"type": "response.output_audio_transcript.delta", "delta": str(words)}:
                self._put(words if words[:1].isspace() else self._space + words)
                self._space = ""
            case {"type": "response.function_call_arguments.done", "call_id": str(name)} if (
                len(self.calls) < MOST_CALLS
            ):
                self.calls.append(ToolCall(str(event["name"]), str(event["arguments"]), name))

    def _put(self, part: Part) -> None:
        if not self.unwanted:  # nobody reads on, and a model may ignore being cancelled
            self.parts.put_nowait(part)

    def failure_in(self, ended: Json) -> str | None:
        """Return what went wrong, if anything did, from the `response` of its `response.done`."""
        details = given if isinstance(given := ended.get("status_details"), dict) else {}
        match ended.get("status"):
            case "failed":
                return f"Its response failed ({in_words(details.get('error'))})."
            case _ if self.unwanted:
                return None
            case "incomplete" | "cancelled" as status:
                return f"Its response was {status} ({in_words(details.get('reason'))})."
        return None if self.has_sound or self.calls else "Its response was empty."

    def end(self, failure: str | None) -> None:
        """Close `parts`. The calls come only now, since those of a response that broke off may be partial."""
        if not self.done.is_set():
            self.done.set()
            for part in [EngineError(failure)] if failure else [*self.calls, None]:
                self.parts.put_nowait(part)

    def take_edits(self) -> list[Json]:
        """Return, once, the events that cut its messages down to what was heard, when both are known."""
        if self.heard_ms is None or not self.done.is_set():
            return []
        edits: list[Json] = []
        left = self.heard_ms * AGENT_RATE // 1000
        for item, samples in self._samples.items():
            if (end_ms := min(left, samples) * 1000 // AGENT_RATE) <= 0:
                edits.append({"type": "conversation.item.delete", "item_id": item})
            elif left < samples:
                place = {"item_id": item, "content_index": 0, "audio_end_ms": end_ms}
                edits.append({"type": "conversation.item.truncate"} | place)
            left -= samples
        self._samples.clear()
        return edits


def usage_of(usage: Json, model: str) -> Usage:
    """Return the record of a response's `usage`. Its tokens are those of text and audio together."""
    cached = (usage.get("input_token_details") or {}).get("cached_tokens")
    tokens = usage.get("input_tokens"), cached, usage.get("output_tokens")
    read, cached, written = (int(each or 0) for each in tokens)
    return Usage("audio_model", f"openai/{model}", read, cached, written)
