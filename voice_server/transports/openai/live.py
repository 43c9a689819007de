"""A Live session: audio flows both ways all the time, and work is delegated to the client."""

import asyncio
import time
from functools import partial

from pydantic import Field

from voice_server.audio.codecs import PCM_24K, Decoder, Encoder
from voice_server.audio.frames import CALLER_RATE, FRAME_SECONDS, Frame, Samples, silence
from voice_server.call.call import Call
from voice_server.call.inputs import HangUp
from voice_server.conversation.active_agent import ClientOptions, ClientTools
from voice_server.engines.protocols import ToolSpec
from voice_server.journal import events, steering
from voice_server.task_group import TaskGroup
from voice_server.transports.pacer import AudioPacer
from voice_server.transports.sockets import to_base64

from .live_config import RATES, LiveConfig, read_config, refuse_unsupported
from .session import Session, client_id
from .wire import PATIENCE, Fields, Json, Name, Refusal, Text, checked, new_id, unsupported

START_SECONDS = 10
CLOSINGS = {events.CLIENT_CLOSED: "close_requested", events.TIME_UP: "expired"}
CLOSINGS |= dict.fromkeys([events.CALLER_HUNG_UP, events.CALLER_LEFT, events.AGENT_HUNG_UP], "remote_hangup")
NO_ARGUMENTS = {"type": "object", "properties": {}}
DELEGATE = ToolSpec(
    "delegate",
    "Hand the caller's request to a colleague who can look things up and act. Use it for whatever you "
    "cannot know or do yourself.",
    NO_ARGUMENTS,
)
# The protocol does not say what the client can do, so a small model's router is given the usual things.
USUAL_WORK = [
    ToolSpec(name, description, NO_ARGUMENTS)
    for name, description in {
        "look_up": "Look up the status of an order, a delivery, a booking, an account or a balance.",
        "arrange": "Book, change or cancel an appointment, a table, a ticket or an order.",
        "pay": "Make a payment, or refund money.",
        "send": "Send a message or an email, or set a reminder.",
        "weather": "Get the weather forecast, or today's news.",
    }.items()
]
DELEGATED = "The colleague is working on it. Say nothing more about it until a note gives the result."


class _AppendEvent(Fields):
    content: Text = Field(min_length=1, max_length=4000)
    delegation_id: Name | None = None


class LiveSession(Session):
    """A call in the Live protocol. On a WebSocket, it has no configuration until `session.start`."""

    def __init__(
        self, call: Call, max_seconds: float, config: LiveConfig | None = None, *, from_back_end: bool
    ) -> None:
        super().__init__(call, on_socket=not config, from_back_end=from_back_end)
        self._config: LiveConfig | None = None
        self._expires_at = round(time.time() + min(call.client.agent.max_seconds or max_seconds, max_seconds))
        self._pacer, self._muted = AudioPacer(call), False
        self._decoder, self._encoder = Decoder(PCM_24K, CALLER_RATE), Encoder(PCM_24K)
        self._instructions = ""
        self._delegations: set[str] = set()
        self._began: float | None = None
        self._paused = self._said_until = 0.0
        self._told = (0, "")  # the newest turn's number and words
        self._spoken_before = False
        self.handlers = {"session.start": self._start}
        if config:
            self._begin(config)

    def opening(self) -> Json | None:
        return {"type": "session.started", "session": self._shown()} if self._config else None

    def error_event(self, error: Json, client_event_id: str | None) -> Json:
        cause = {"client_event_id": client_event_id}
        return {"type": "error", "error": error | cause, **cause}

    def hear(self, samples: Samples) -> None:
        self.call.push_audio(silence(len(samples)) if self._muted else samples)

    async def run_background(self) -> None:
        if self.on_socket:
            async with TaskGroup() as group:
                group.create_task(self._pacer.run(self.hear))
                await asyncio.sleep(START_SECONDS)
                if not self._config:
                    self.call.send(HangUp(f"The client sent no session.start within {START_SECONDS} s."))

    def play(self, frame: Frame) -> None:
        """Send a frame, unless it is silence by which a client whose socket has stalled can catch up."""
        if self._pacer.stalled_seconds > 0 and frame.reply is None and not frame.samples.any():
            self._pacer.stalled_seconds -= FRAME_SECONDS
        elif self.on_socket:
            audio = to_base64(self._encoder.encode(frame.samples))
            self.emit_audio({"type": "session.output_audio.delta", "delta": audio})

    def read(self, event: events.Event) -> None:
        match event:
            case events.SpeechStarted(since=since) if self._began is None:
                self._began = since
            case events.SpeechPaused(since=since):
                self._paused = since
            case events.TurnDropped():
                self._began = None
            case events.TurnEnded():
                self._send_transcript(event)
            case events.ReplyStarted():
                self._said_until = event.at
            case events.WordsHeard(text=text):
                text = f" {text}" if self._spoken_before and not text[:1].isspace() else text
                self.emit("session.output_transcript.delta", delta=text, **_span(self._said_until, event.at))
                self._said_until, self._spoken_before = event.at, False
            case events.ReplyEnded(heard=heard):
                self._spoken_before |= bool(heard)
                if error := self.take_failure(event):  # this protocol has no response that could say so
                    self.emit_error(error)
            case steering.ClientToolCalled(call=name):
                self._delegations.add(name)
                self.call.send(steering.HistoryEdited(name, DELEGATED))
                delegation = {"id": name, "type": "delegation", "target": "client"}
                self.emit(
                    "session.delegation.created", offset_ms=round(1000 * event.at), delegation=delegation
                )
            case events.CallEnded(reason=reason) if self._config:
                closing = CLOSINGS.get(reason, "connection_lost")
                self.emit(
                    "session.closed", reason=closing, session=self._shown(), usage={"seconds": event.at}
                )

    def _send_transcript(self, turn: events.TurnEnded) -> None:
        """Send a finished turn's transcript, or for a reopened turn only its new words.

        Partial transcripts are not sent, since the protocol cannot take them back.
        """
        number, told = self._told
        new = turn.text.removeprefix(told) if number == turn.turn else f"{' ' * bool(told)}{turn.text}"
        span = _span(self._began, self._paused) if self._began is not None else _span(turn.at, turn.at)
        self._told, self._began = (turn.turn, turn.text), None
        if new:
            self.emit("session.input_transcript.delta", delta=new, **span)

    def _shown(self) -> Json:
        assert self._config
        return self._config.shown(self.call.id, self._expires_at)

    def _begin(self, config: LiveConfig) -> None:
        call, codec, channel = self.call, config.audio.format.codec(RATES), config.client.data_channel
        self.check_instructions(config.instructions)
        self._config = config
        self._decoder, self._encoder = Decoder(codec, CALLER_RATE), Encoder(codec)
        if not self.on_socket and channel.allowed_client_events != "all":
            self.primary.may_send = channel.allowed_client_events
        if not self.on_socket and channel.allowed_server_events != "all":
            self.primary.may_get = [selector.type for selector in channel.allowed_server_events]
        self._set_instructions(config.instructions)
        call.send(steering.TurnRules(patience=PATIENCE[config.speech_eagerness]))
        for message in config.input:
            role = "note" if message.role == "developer" else message.role
            self.add_to_history(new_id("input"), role, message.content[0].text)
        self.greet()
        self.handlers = {
            "session.input_audio.append": self._append,
            "session.input_audio.mute": partial(self._mute, True),
            "session.input_audio.unmute": partial(self._mute, False),
            "session.commentary.append": self._comment,
            "session.thinking.append": self._think,
            "session.instructions.append": self._instruct,
            "session.update": self._update,
            "session.close": self._close,
        }

    def _set_instructions(self, instructions: str) -> None:
        self._instructions = instructions
        self.call.client.configure(ClientOptions(instructions, ClientTools([DELEGATE], topics=USUAL_WORK)))

    async def _start(self, event: Json) -> None:
        self._begin(config := read_config(event.get("session")))
        self.call.connect(config.audio.format.codec(RATES).delay_ms)

    async def _update(self, event: Json) -> None:
        refuse_unsupported(given := event.get("session"))
        if not isinstance(given, dict) or given.keys() - {"delegation", "triggers"}:
            raise unsupported("changing a session that has started", "session")
        self.emit("session.updated", session=self._shown(), client_event_id=client_id(event))

    async def _close(self, event: Json) -> None:
        self.call.send(HangUp(events.CLIENT_CLOSED))

    async def _mute(self, muted: bool, event: Json) -> None:
        self._muted = muted
        self.emit(f"{event['type']}d", client_event_id=client_id(event))

    async def _append(self, event: Json) -> None:
        async for samples in self.audio_in(event, self._decoder):
            self._pacer.add(samples)

    async def _comment(self, event: Json) -> None:
        """Have the agent tell the caller the client's commentary, in its own words.

        A small model would garble it, so then it is said word for word, unless a caller wrote it.
        """
        text = self._content_of(event)
        if not self.call.client.can_reword and self.speaks_for_author:
            self.call.send(events.SayRequested(text, follows_answer=True))
        else:
            self._note(f"Tell the caller this now, in your own words: {text}")
            self.call.send(steering.AnswerRequested())
        self._acknowledge(event)

    async def _think(self, event: Json) -> None:
        self._note(f"For your information: {self._content_of(event)}")
        self._acknowledge(event)

    async def _instruct(self, event: Json) -> None:
        text = self._content_of(event)
        if self.call.client.agent.client_instructions == "ignore":
            self._note(text)
        else:
            self.check_instructions(instructions := f"{self._instructions}\n\n{text}".strip())
            self._set_instructions(instructions)
        self._acknowledge(event)

    def _content_of(self, event: Json) -> str:
        appended = checked(_AppendEvent, event)
        if appended.delegation_id and appended.delegation_id not in self._delegations:
            raise Refusal("delegation_not_found", "There is no such delegation.", "delegation_id")
        return appended.content

    def _note(self, text: str) -> None:
        self.add_to_history(new_id("note"), "note", text)

    def _acknowledge(self, event: Json) -> None:
        now = self.call.now()
        self.emit(f"{event['type']}ed", **_span(now, now), client_event_id=client_id(event))


def _span(start: float, end: float) -> dict[str, int]:
    return {"start_ms": round(1000 * max(start, 0)), "end_ms": round(1000 * max(start, end, 0))}
