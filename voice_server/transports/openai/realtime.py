"""A Realtime session, which turns each of a client's events into inputs to the call."""

import asyncio
from dataclasses import dataclass
from typing import Any
from weakref import proxy

import numpy as np
from pydantic import Field

from voice_server.audio.codecs import Decoder
from voice_server.audio.frames import CALLER_RATE, Frame, silence
from voice_server.call.call import Call
from voice_server.conversation.active_agent import ClientOptions
from voice_server.errors import EngineError
from voice_server.journal import events
from voice_server.journal.steering import AnswerRequested, HushRequested

from .realtime_config import RATES, SessionConfig, updated
from .realtime_input import Input
from .realtime_items import Items, Message
from .realtime_response import Response
from .session import Session
from .wire import Fields, Json, Name, Refusal, audio_in, checked, new_id, unsupported

SET_UP_SECONDS = 0.3  # that a notice waits for the client to choose its audio format


class _Truncation(Fields):
    item_id: Name
    audio_end_ms: int = Field(ge=0)


class _Request(Fields):
    conversation: str | None = None
    input: list[Any] | None = None
    metadata: dict[str, str] | None = None


@dataclass(frozen=True)
class _ResponseOptions:
    """The configuration and metadata that a client has asked for, for one response."""

    config: SessionConfig
    metadata: Json | None = None


class RealtimeSession(Session):
    """A call in the Realtime protocol."""

    def __init__(self, call: Call, config: SessionConfig, *, on_socket: bool, from_back_end: bool) -> None:
        super().__init__(call, on_socket=on_socket, from_back_end=from_back_end)
        self._own: RealtimeSession = proxy(self)  # a cycle would keep the call until it is collected
        self._items = Items(self._own)
        self.input = Input(self._own, self._items)
        self._response: Response | None = None
        self._next_options: _ResponseOptions | None = None  # for the next response
        self._has_new_items = False  # added by the client since the last response began
        # Clients expect no response that they have not caused, so this waits for their first request.
        self._greeting = call.client.agent.greeting if call.client.agent.greeting_interruptible else None
        self._config, self._decoder = config, _decoder_for(config)
        self._configure(config)
        self.greet()
        self.handlers = {
            "session.update": self._update,
            "input_audio_buffer.append": self._append,
            "input_audio_buffer.commit": self._commit,
            "input_audio_buffer.clear": self._clear,
            "conversation.item.create": self._create_item,
            "conversation.item.retrieve": self._retrieve,
            "conversation.item.delete": self._delete,
            "conversation.item.truncate": self._truncate,
            "response.create": self._create_response,
            "response.cancel": self._cancel,
        } | ({} if on_socket else {"output_audio_buffer.clear": self._clear_output})

    def opening(self) -> Json:
        return {"type": "session.created", "session": self._config.shown(self.call.id)}

    def error_event(self, error: Json, client_event_id: str | None) -> Json:
        return {"type": "error", "error": error | {"event_id": client_event_id}}

    async def run_background(self) -> None:
        if self.on_socket:
            if self.call.client.agent.greeting and not self._greeting:
                await asyncio.sleep(SET_UP_SECONDS)
            self.call.connect(self._config.audio.output.format.codec(RATES).delay_ms)
            await self.input.run()

    def play(self, frame: Frame) -> None:
        if self._response:
            self._response.play(frame)

    def read(self, event: events.Event) -> None:
        self.input.read(event)
        if response := self._response:
            response.read(event)
        match event:
            case events.ReplyReleased(reply=reply):
                options = self._next_options or _ResponseOptions(self._config)
                self._next_options, self._has_new_items = None, False
                self._response = Response(self._own, self._items, reply, options.config, options.metadata)
            case events.ReplyEnded(reply=reply, cut=cut) if response and response.reply == reply:
                self._finish(response, cut=cut, error=self.take_failure(event))
            case events.ReplyWithdrawn(reply=reply) if response and response.reply == reply:
                self._finish(response, cut=True)

    def _finish(self, response: Response, *, cut: bool, error: Json | None = None) -> None:
        self._response = None
        response.finish(cut=cut, error=error)
        self._apply()
        if cut and (message := response.message) and message.audio_ms and not self.on_socket:
            self._items.truncate(message, message.audio_ms)

    def _configure(self, config: SessionConfig) -> None:
        self.check_instructions(config.instructions)
        if config.audio.input.format != self._config.audio.input.format:
            self._decoder = _decoder_for(config)
        self._config, self.input.detecting = config, config.audio.input.turn_detection is not None
        self.call.send(config.rules)
        self._apply()

    def _apply(self) -> None:
        """Configure the call for the response that is asked for or under way, or else for the session."""
        response = self._next_options or self._response
        config = response.config if response else self._config
        written = config.output_modalities == ["text"]
        self.call.client.configure(
            ClientOptions(config.instructions, config.client_tools, written, bool(self._greeting))
        )

    async def _update(self, event: Json) -> None:
        self._configure(updated(self._config, event.get("session")))
        self.emit("session.updated", session=self._config.shown(self.call.id))

    async def _append(self, event: Json) -> None:
        async for samples in self.audio_in(event, self._decoder):
            self.input.append(samples)

    async def _commit(self, event: Json) -> None:
        self._has_new_items |= await self.input.commit()

    async def _clear(self, event: Json) -> None:
        await self.input.take_buffer()
        self.emit("input_audio_buffer.cleared")

    async def _create_item(self, event: Json) -> None:
        if not isinstance(given := event.get("item"), dict):
            raise Refusal("missing_required_parameter", "The event needs an item.", "item")
        after = event.get("previous_item_id")
        if given.get("type", "message") == "message":
            failures = await self._transcribe(message := checked(Message, given, "item"))
            item = self._items.add_message(message, *self._items.check_place(given, after))
            for part, error in failures.items():
                self.input.report_unrecognised(item, error, part)
        else:
            self._items.add_function_item(given, *self._items.check_place(given, after))
        self._has_new_items = True

    async def _transcribe(self, message: Message) -> dict[int, EngineError]:
        """Give a message's audio its transcripts, and return the error of each part that has none."""
        failures = {}
        for index, part in enumerate(message.content):
            if part.type == "input_image":
                raise unsupported("images", "item.content")
            if part.audio and not part.transcript:
                pieces = [piece async for piece in audio_in(part.audio, _decoder_for(self._config))]
                try:
                    part.transcript = await self.input.transcribe(np.concatenate([silence(0), *pieces]))
                except EngineError as error:
                    failures[index] = error
        return failures

    async def _retrieve(self, event: Json) -> None:
        # Pipecat stops reading at any other code.
        item = self._items.find(event.get("item_id"), code="item_retrieve_invalid_item_id")
        self.emit("conversation.item.retrieved", item=item.shown)

    async def _delete(self, event: Json) -> None:
        self._items.forget(self._items.find(event.get("item_id")))

    async def _truncate(self, event: Json) -> None:
        wanted = checked(_Truncation, event)
        self._items.truncate(item := self._items.find(wanted.item_id), wanted.audio_end_ms)
        if self._response and self._response.message is item:
            self._stop(self._response)

    async def _create_response(self, event: Json) -> None:
        options, note = self._options_in(event.get("response") or {})
        # Audio leaves in real time, so a response is still open when a client would think it done.
        if self._response and not self._has_new_items:
            message = f"The response {self._response.id} is still in progress."
            raise Refusal("conversation_already_has_active_response", message)
        self._next_options = options
        self._apply()
        if note:
            self.add_to_history(new_id("note"), "note", note)
        if self._greeting and not self._items.last and options.config == self._config and not note:
            self.call.send(events.SayRequested(self._greeting))
        elif (item := self._items.last) and item.unanswered:
            self.input.make_a_turn_of(item)
        else:
            self.call.send(AnswerRequested())

    def _options_in(self, given: Json) -> tuple[_ResponseOptions, str]:
        """Return the options in a `response.create`, and the text of a note for the history.

        The note holds the client's instructions if the agent does not accept them as instructions.
        """
        request = checked(_Request, given, "response")
        if request.conversation not in (None, "auto") or request.input:
            raise unsupported("responses outside the conversation", "response.conversation")
        changes = {key: value for key, value in given.items() if key not in _Request.model_fields}
        config = updated(self._config, {key: v for key, v in changes.items() if v is not None}, "response")
        self.check_instructions(config.instructions)
        ignored = self.call.client.agent.client_instructions == "ignore" and changes.get("instructions")
        return _ResponseOptions(config, request.metadata), config.instructions if ignored else ""

    async def _cancel(self, event: Json) -> None:
        if not self._response or event.get("response_id") not in (None, self._response.id):
            raise Refusal("response_cancel_not_active", "There is no such response in progress.")
        self._stop(self._response)

    async def _clear_output(self, event: Json) -> None:
        if self._response:
            self._stop(self._response)

    def _stop(self, response: Response) -> None:
        response.cancelled_by = "client_cancelled"
        self.call.send(HushRequested())


def _decoder_for(config: SessionConfig) -> Decoder:
    return Decoder(config.audio.input.format.codec(RATES), CALLER_RATE)
