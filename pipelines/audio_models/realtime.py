"""An audio model that takes turns, over OpenAI's Realtime protocol. Our floor says when."""

import asyncio
import base64
import json
import math
from collections.abc import AsyncGenerator
from itertools import count
from urllib.parse import urlencode

from voice_server.audio.convert import Converter
from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, Samples, to_pcm16
from voice_server.conversation.prompt_notes import as_notes
from voice_server.engines.protocols import GO_ON, OPENING, ToolCall
from voice_server.engines.usage import record_usage
from voice_server.errors import EngineError
from voice_server.journal import authoring, events, steering
from voice_server.speaking.audio_model import AudioModelContext, Part
from voice_server.store.records import TaskRecord

from .connection import Json, SocketModel
from .realtime_response import Response, usage_of
from .reply_limits import SLOWEST_PACE, TOO_LONG, ReplyLength

DEFAULT_MODEL = "gpt-realtime-2.1"
PCM = {"type": "audio/pcm", "rate": AGENT_RATE}
SHORTEST_COMMIT = AGENT_RATE // 10  # less is refused
FIRST_SOUND = 0.8  # of `llm_timeout`; the rest is for the chat model that answers in its place
HARMLESS = ("response_cancel_not_active", "input_audio_buffer_commit_empty")
NOT_RUN, BROKE_OFF = "Not run: the caller spoke first.", "Not run: the response broke off."


class RealtimeModel(SocketModel):
    """A model behind OpenAI's Realtime protocol, whose conversation is kept the same as the call's."""

    def __init__(self, context: AudioModelContext) -> None:
        settings = context.active.settings
        self._model = settings.audio_model or DEFAULT_MODEL
        super().__init__(context, f"{settings.audio_model_url}/realtime?{urlencode({'model': self._model})}")
        self._event_ids = (f"event_{number}" for number in count(1))
        self._converter = Converter(AGENT_RATE)
        self._uncommitted = 0  # samples
        self._has_whole_turn = True  # of the open one, as audio
        self._latest: Response | None = None
        self._broken_off: int | None = None  # a reply whose sound stops short
        self._awaited: dict[str, tuple[TaskRecord, list[str]]] = {}  # by id: a task, and the calls it answers
        self._configured: Json = {}
        self._is_outdated = False  # its conversation differs from the history before its end

    def send(self, message: Json | bytes) -> None:
        """Send an event with an id, by which an error says which event it is about."""
        assert isinstance(message, dict)
        super().send({"event_id": next(self._event_ids)} | message)

    def answers(self) -> bool:
        client = self.context.active.client
        return self.is_up and not (self._is_outdated or client.written or client.tools.specs)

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
        if self._latest:  # or else the session that made the calls has gone
            self._awaited[task.id] = task, [call.id for call in calls]
            self._latest.calls = []

    def retell(self, reply: int, words: str) -> AsyncGenerator[Part] | None:
        for task, calls in self._awaited.values():
            if self.answers() and task.result and words.endswith(task.result):
                del self._awaited[task.id]
                self._give_results(calls, task.result)
                return self.respond(reply, "")
        return None

    async def respond(self, reply: int, notes: str) -> AsyncGenerator[Part]:
        patience, clock = self._settings.llm_timeout, asyncio.get_running_loop().time
        due, length = clock() + FIRST_SOUND * patience, ReplyLength()
        try:
            if last := self._latest:  # only one at a time may write to the conversation
                async with asyncio.timeout_at(due):
                    await last.done.wait()
                self._refuse_calls(last, NOT_RUN)
            response = self._ask(reply, notes)
            try:
                while True:
                    async with asyncio.timeout_at(due):
                        if (part := await response.parts.get()) is None:
                            break
                    if isinstance(part, EngineError):
                        raise part
                    before = length.seconds
                    length.add(part)
                    if seconds := length.seconds - before:
                        due = min(due + seconds / SLOWEST_PACE if before else math.inf, clock() + patience)
                    if length.is_too_great:
                        self.reconnect(TOO_LONG)
                        raise EngineError(TOO_LONG)
                    yield part
            except (EngineError, TimeoutError):
                if response.has_sound:
                    self._broken_off = reply
                else:  # the local model's words take its place
                    self._cut(response, 0)
                raise
            finally:
                self._stop(response)
        except TimeoutError:
            self.reconnect(cause := f"It said nothing in time (the llm_timeout setting is {patience:g} s).")
            raise EngineError(cause) from None

    def _ask(self, reply: int, notes: str) -> Response:
        if not self.is_up:
            raise EngineError("The connection was lost.")
        self._configure()
        self._commit()
        self._add("system", notes)
        self._latest = Response(reply, request := next(self._event_ids))
        options = {"metadata": {"reply": str(reply)}}
        self.send({"type": "response.create", "event_id": request, "response": options})
        return self._latest

    def _stop(self, response: Response) -> None:
        if response.id and not (response.unwanted or response.done.is_set()):
            self.send({"type": "response.cancel", "response_id": response.id})
        response.unwanted = True

    def _open(self) -> None:
        self._configured, self._uncommitted, self._is_outdated = {}, 0, False
        self._configure()
        for message in as_notes(self.context.history.prompt()[1:]):
            if message not in (OPENING, GO_ON):
                self._add(message["role"], message["content"])

    def _lost(self) -> None:
        self._has_whole_turn &= not self._uncommitted
        self._awaited.clear()
        if self._latest:
            self._latest.end("The connection was lost.")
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
        for call in calls:
            item = {"type": "function_call_output", "call_id": call, "output": result}
            self.send({"type": "conversation.item.create", "item": item})

    def _refuse_calls(self, response: Response, reason: str) -> None:
        calls, response.calls = response.calls, []
        self._give_results([call.id for call in calls], reason)

    def read(self, event: events.Event) -> None:
        match event:
            case events.TurnEnded(source="speech", text=text):
                if self._has_whole_turn:
                    self._commit()
                else:
                    self._add("user", text)
                self._forget_turn()
            case steering.HistoryAdded(after=tuple()) | authoring.TurnRewritten():
                self._is_outdated = True
                self._catch_up()
            case events.TurnEnded(text=text) | steering.HistoryAdded(role="user", text=text):
                self._add("user", text)
            case events.TurnDropped():
                self._forget_turn()
            case events.ReplyEnded():
                self._reply_ended(event)
            case steering.HistoryAdded(role="assistant", text=text):
                self._add("assistant", text)
            case steering.HistoryAdded(text=text):
                self._add("user", f"({text})")
            case events.TaskChanged(task=task, status=status, result="") if status != "working":
                if awaited := self._awaited.pop(task, None):
                    self._give_results(awaited[1], f"Not done: the task was {status}.")

    def withdraw(self, reply: int) -> None:
        if self._broken_off == reply:
            self._broken_off = None
        if response := self._response_for(reply):
            self._cut(response, 0)

    def _response_for(self, reply: int) -> Response | None:
        latest = self._latest
        return latest if latest and latest.reply == reply and latest.heard_ms is None else None

    def _reply_ended(self, ended: events.ReplyEnded) -> None:
        if not (response := self._response_for(ended.reply)):
            self._add("assistant", ended.heard)
        elif ended.cut:
            self._cut(response, self.context.playout.heard_ms(ended.reply))
        if self._broken_off == ended.reply and not ended.cut:
            self._events.send(events.SayRequested(self.context.active.apology))

    def _cut(self, response: Response, heard_ms: int) -> None:
        response.heard_ms = heard_ms
        self._stop(response)
        self._trim(response)

    def _trim(self, response: Response) -> None:
        for edit in response.take_edits() if response is self._latest else ():
            self.send(edit)

    def _catch_up(self) -> None:
        """Start a new session, which gets the whole history, if that is due and no response is arriving."""
        if self._is_outdated and (not self._latest or self._latest.done.is_set()):
            self.reconnect()

    def _take(self, message: str | bytes) -> None:
        event = json.loads(message)
        latest = self._latest if self._latest and not self._latest.done.is_set() else None
        match event:
            case {"type": "session.updated"}:
                self._ready()
            case {"type": "error", "error": {"code": code}} if code in HARMLESS:
                pass
            case {"type": "error", "error": dict(error)}:
                # One that is about no event may be the only answer to a request for a response.
                about, is_waiting = error.get("event_id"), bool(latest and not latest.id)
                cause = self._take_error(error, is_fatal=is_waiting and not about)
                if latest and about == latest.request:
                    self._end(latest, cause)
            case {"type": "response.created", "response": {"id": str(name)} as created} if (
                latest and not latest.id
            ):
                if (created.get("metadata") or {}).get("reply") == str(latest.reply):
                    latest.id = name
                    if latest.unwanted:
                        self.send({"type": "response.cancel", "response_id": name})
            case {"type": "response.done", "response": {"id": name} as ended} if latest and name == latest.id:
                self._end(latest, latest.failure_in(ended))
                if usage := ended.get("usage"):
                    record_usage(usage_of(usage, self._model))
            case {"response_id": name} if latest and name == latest.id:
                latest.read(event)

    def _end(self, response: Response, failure: str | None) -> None:
        response.end(failure)
        if failure:
            self._report(failure)
            self._refuse_calls(response, BROKE_OFF)
        elif not response.unwanted:
            self._reported = ""
        self._trim(response)
        self._catch_up()
