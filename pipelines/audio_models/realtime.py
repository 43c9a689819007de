"""An audio model that takes turns, over OpenAI's Realtime protocol. Our floor says when."""

import asyncio
import base64
import json
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from urllib.parse import urlencode

from voice_server.audio.convert import Converter
from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, Samples, to_pcm16
from voice_server.audio.pcm import PcmReader
from voice_server.conversation.history import as_notes
from voice_server.engines.protocols import GO_ON, OPENING, Speech, ToolCall
from voice_server.errors import EngineError
from voice_server.journal import events, steering
from voice_server.speaking.audio_model import AudioModelContext, Part
from voice_server.store.records import TaskRecord

from .connection import Json, SocketModel

DEFAULT_MODEL = "gpt-realtime-2.1"
PCM = {"type": "audio/pcm", "rate": AGENT_RATE}
SHORTEST_COMMIT = AGENT_RATE // 10  # less is refused
HARMLESS = ("response_cancel_not_active", "input_audio_buffer_commit_empty")
NOT_RUN = "Not run: the caller spoke first."


@dataclass
class _Response:
    reply: int
    parts: asyncio.Queue[Part | Exception | None] = field(default_factory=asyncio.Queue)
    pcm: PcmReader = field(default_factory=PcmReader)
    done: asyncio.Event = field(default_factory=asyncio.Event)
    id: str | None = None
    message: str | None = None  # the item that holds its audio
    calls: list[str] = field(default_factory=list)
    unwanted: bool = False
    heard_ms: int | None = None  # once it is known to have been cut


class RealtimeModel(SocketModel):
    """A model behind OpenAI's Realtime protocol, whose conversation is kept the same as the call's."""

    def __init__(self, context: AudioModelContext) -> None:
        settings = context.active.settings
        query = urlencode({"model": settings.audio_model or DEFAULT_MODEL})
        super().__init__(context, f"{settings.audio_model_url}/realtime?{query}")
        self._converter = Converter(AGENT_RATE)
        self._uncommitted = 0  # samples
        self._has_whole_turn = True  # of the open one, as audio
        self._latest: _Response | None = None
        self._awaited: dict[str, tuple[TaskRecord, list[str]]] = {}  # by id: a task, and the calls it answers
        self._configured: Json = {}

    def answers(self) -> bool:
        client = self.context.active.client
        return self.is_up and not (client.written or client.tools.specs)

    def hear_speech(self, samples: Samples) -> None:
        self._has_whole_turn &= self.is_up and not self.context.dictation.secret
        if self._has_whole_turn and len(audio := self._converter.convert(samples, CALLER_RATE)):
            self._uncommitted += len(audio)
            self.send(
                {
                    "type": "input_audio_buffer.append",
                    "audio": base64.b64encode(to_pcm16(audio).data).decode(),
                }
            )

    def takes_guesses(self) -> bool:
        return self._has_whole_turn

    def started(self, task: TaskRecord, calls: list[ToolCall]) -> None:
        self._awaited[task.id] = task, [call.id for call in calls]
        if self._latest:
            self._latest.calls = []

    def retell(self, reply: int, words: str) -> AsyncGenerator[Part] | None:
        for task, calls in self._awaited.values():
            if self.answers() and task.result and words.endswith(task.result):
                del self._awaited[task.id]
                self._give_results(calls, task.result)
                return self.respond(reply, "")
        return None

    async def respond(self, reply: int, notes: str) -> AsyncGenerator[Part]:
        patience = self._settings.llm_timeout
        try:
            if self._latest:  # only one at a time may write to the conversation
                await asyncio.wait_for(self._latest.done.wait(), patience)
                self._give_results(self._latest.calls, NOT_RUN)
            response = self._ask(reply, notes)
            try:
                while True:
                    async with asyncio.timeout(patience):
                        if (part := await response.parts.get()) is None:
                            break
                    if isinstance(part, Exception):
                        raise part
                    yield part
            finally:
                self._stop(response)
        except TimeoutError:
            self.give_up(cause := f"It said nothing for {patience:g} s (the llm_timeout setting).")
            raise EngineError(cause) from None

    def _ask(self, reply: int, notes: str) -> _Response:
        if not self.is_up:
            raise EngineError("The connection was lost.")
        self._configure()
        self._commit()
        self._add("system", notes)
        self._latest = _Response(reply)
        self.send({"type": "response.create", "response": {"metadata": {"reply": str(reply)}}})
        return self._latest

    def _stop(self, response: _Response) -> None:
        if response.id and not (response.unwanted or response.done.is_set()):
            self.send({"type": "response.cancel", "response_id": response.id})
        response.unwanted = True

    def _open(self) -> None:
        self._configured, self._uncommitted = {}, 0
        self._configure()
        for message in as_notes(self.context.history.prompt()[1:]):
            if message not in (OPENING, GO_ON):
                self._add(message["role"], message["content"])

    def _lost(self) -> None:
        self._has_whole_turn &= not self._uncommitted
        self._awaited.clear()
        if self._latest:
            self._latest.parts.put_nowait(EngineError("The connection was lost."))
            self._latest.done.set()
        self._latest = None

    def _configure(self) -> None:
        tools, voice = self.context.tasks.tools, self._settings.audio_model_voice
        session = {
            "type": "realtime",
            "instructions": self.context.history.instructions,
            "tools": [{"type": "function", **vars(spec)} for spec in tools],
            "audio": {
                "input": {"format": PCM, "turn_detection": None},
                "output": {"format": PCM} | ({"voice": voice} if voice else {}),
            },
        }
        if session != self._configured:
            self._configured = session
            self.send({"type": "session.update", "session": session})

    def _commit(self) -> None:
        if self._uncommitted >= SHORTEST_COMMIT:
            self.send({"type": "input_audio_buffer.commit"})
            self._uncommitted = 0

    def _forget_turn(self) -> None:
        if self._uncommitted:
            self.send({"type": "input_audio_buffer.clear"})
        self._uncommitted, self._has_whole_turn = 0, True

    def _add(self, role: str, text: str) -> None:
        if text := text.strip():
            content = [{"type": "output_text" if role == "assistant" else "input_text", "text": text}]
            item = {"type": "message", "role": role, "content": content}
            self.send({"type": "conversation.item.create", "item": item})

    def _give_results(self, calls: list[str], result: str) -> None:
        while calls:
            item = {"type": "function_call_output", "call_id": calls.pop(0), "output": result}
            self.send({"type": "conversation.item.create", "item": item})

    def read(self, event: events.Event) -> None:
        latest = self._latest
        match event:
            case events.TurnEnded(source="speech", text=text):
                if self._has_whole_turn:
                    self._commit()
                else:
                    self._add("user", text)
                self._forget_turn()
            case events.TurnEnded(text=text) | steering.HistoryAdded(role="user", text=text):
                self._add("user", text)
            case events.TurnDropped():
                self._forget_turn()
            case events.ReplyEnded(reply=reply) if (
                latest and latest.reply == reply and latest.heard_ms is None
            ):
                if event.cut:
                    self._cut(latest, self.context.playout.heard_ms(reply))
                else:
                    latest.message = None  # it stands
            case events.ReplyEnded(heard=text) | steering.HistoryAdded(role="assistant", text=text):
                self._add("assistant", text)
            case steering.HistoryAdded(text=text):
                self._add("user", f"({text})")
            case events.TaskChanged(task=task, status=status, result="") if status != "working":
                if awaited := self._awaited.pop(task, None):
                    self._give_results(awaited[1], f"Not done: the task was {status}.")

    def withdraw(self, reply: int) -> None:
        if self._latest and self._latest.reply == reply and self._latest.heard_ms is None:
            self._cut(self._latest, 0)

    def _cut(self, response: _Response, heard_ms: int) -> None:
        response.heard_ms = heard_ms
        self._stop(response)
        if response.done.is_set():
            self._trim(response)

    def _trim(self, response: _Response) -> None:
        """Cut a response in the model's conversation down to what the caller has heard."""
        if (item := response.message) and response.heard_ms:
            heard = {"content_index": 0, "audio_end_ms": response.heard_ms}
            self.send({"type": "conversation.item.truncate", "item_id": item} | heard)
        elif item and response.heard_ms == 0:
            self.send({"type": "conversation.item.delete", "item_id": item})
        response.message = None if response.heard_ms is not None else item

    def _take(self, message: str | bytes) -> None:
        event, latest = json.loads(message), self._latest
        match event:
            case {"type": "session.updated"} if not self._fault.done():
                self.is_up = True
            case {"type": "error", "error": {"code": code}} if code in HARMLESS:
                pass
            case {"type": "error", "error": dict(error)}:
                self._events.report("audio model", refusal := EngineError(str(error.get("message"))[:300]))
                if latest and not latest.id and not latest.done.is_set():  # it will never begin
                    latest.parts.put_nowait(refusal)
                    self.give_up(str(refusal))
            case {"type": "response.created", "response": {"id": str(name)} as created} if (
                latest and not latest.id
            ):
                if (created.get("metadata") or {}).get("reply") == str(latest.reply):
                    latest.id = name
                    if latest.unwanted:
                        self.send({"type": "response.cancel", "response_id": name})
            case {"response_id": name} | {"response": {"id": name}} if latest and name == latest.id:
                self._follow(latest, event)

    def _follow(self, response: _Response, event: Json) -> None:
        match event:
            case {"type": "response.output_item.added", "item": {"type": "message", "id": str(item)}}:
                response.message = item
            case {"type": "response.output_audio.delta", "delta": str(audio)}:
                response.parts.put_nowait(Speech(response.pcm.read(base64.b64decode(audio)), AGENT_RATE))
            case {"type": "response.output_audio_transcript.delta", "delta": str(words)}:
                response.parts.put_nowait(words)
            case {"type": "response.function_call_arguments.done", "call_id": str(name)}:
                response.calls.append(name)
                response.parts.put_nowait(ToolCall(str(event["name"]), str(event["arguments"]), name))
            case {"type": "response.done", "response": {"status": status}}:
                response.done.set()
                response.parts.put_nowait(EngineError("Its response failed.") if status == "failed" else None)
                self._trim(response)
