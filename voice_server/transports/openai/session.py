"""What the Realtime and Live protocols share: a call's sockets, their limits and their event loop."""

import asyncio
import json
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from voice_server.audio.codecs import Decoder
from voice_server.audio.frames import Frame, Samples
from voice_server.call.call import Call
from voice_server.call.inputs import HangUp
from voice_server.conversation.lines import tokens_in
from voice_server.errors import BadRequest, VoiceServerError
from voice_server.journal import events
from voice_server.journal.events import CALLER_HUNG_UP
from voice_server.journal.steering import HistoryAdded, Place
from voice_server.task_group import TaskGroup
from voice_server.token_bucket import TokenBucket
from voice_server.transports.call_host import run_until_end
from voice_server.transports.sockets import (
    FLUSH_SECONDS,
    STOPPED_READING,
    LineLost,
    NotReading,
    Outbox,
    Socket,
)

from .wire import Json, Refusal, audio_in, error_of, new_id, parse_event, server_error, unsupported

log = logging.getLogger("voice_server")
MOST_CLIENTS = 5
BYTES_PER_COST = 16 * 1024
INSTRUCTIONS_SHARE = 0.75
Handler = Callable[[Json], Awaitable[None]]


@dataclass(eq=False)
class Client:
    """One socket of a session, with the events that it may send and receive."""

    outbox: Outbox = field(default_factory=Outbox)
    may_send: list[str] | None = None  # event types, unless it is all of them
    may_get: list[str] | None = None
    is_back_end: bool = False


class Session(ABC):
    """The base of a protocol's session. A subclass translates events in both directions.

    With `on_socket`, audio travels in events. Otherwise it is on a WebRTC track.
    """

    handlers: Mapping[str, Handler]

    def __init__(self, call: Call, *, on_socket: bool, from_back_end: bool) -> None:
        self.call, self.on_socket = call, on_socket
        # It is there before its socket is, so that it misses nothing. A data channel is the caller's,
        # even if the back end has passed the offer on.
        self.primary = Client(is_back_end=from_back_end and on_socket)
        self._clients = [self.primary]
        self._frames = call.audio_out()
        self._one_at_a_time = asyncio.Lock()
        self._warned = False
        self._failure: events.Failure | None = None  # the newest, until a reply has failed by it
        self._from_back_end = from_back_end  # of what is being handled: at first, the configuration
        call.subscribe(self._follow)

    @abstractmethod
    def opening(self) -> Json | None:
        """Return the first event for a client that joins, if there is one yet."""

    @abstractmethod
    def error_event(self, error: Json, client_event_id: str | None) -> Json: ...

    @abstractmethod
    def read(self, event: events.Event) -> None: ...

    @abstractmethod
    def play(self, frame: Frame) -> None: ...

    @abstractmethod
    async def run_background(self) -> None:
        """Do the protocol's own background work. It is cancelled when the call ends."""

    async def run(self) -> None:
        """Send the agent's audio until the call ends, and then close the clients' outboxes."""
        with self._frames:
            await run_until_end(self.call, self._play_frames(), self.run_background())
        self.handlers = {}  # its own methods, which would keep it
        for client in self._clients:
            client.outbox.close()

    async def serve(self, socket: Socket) -> None:
        """Serve the primary socket. The call ends when it closes."""
        await self._serve(self.primary, socket)

    async def serve_sideband(self, socket: Socket, *, from_back_end: bool) -> None:
        """Serve a further socket, which steers the call and gets no audio."""
        if len(self._clients) >= MOST_CLIENTS or self.call.ended:
            raise BadRequest(f"The call has ended, or has {MOST_CLIENTS} sockets already.")
        self._clients.append(client := Client(is_back_end=from_back_end))
        if opening := self.opening():
            self._put(opening, client)
        try:
            await self._serve(client, socket)
        finally:
            self._clients.remove(client)

    def emit(self, kind: str, **fields: object) -> None:
        """Send an event to every client."""
        self._put({"type": kind, **fields}, *self._clients)

    def emit_error(self, error: Json) -> None:
        """Send every client an error that no event of theirs has caused."""
        self._put(self.error_event(error, None), *self._clients)

    def take_failure(self, ended: events.ReplyEnded) -> Json | None:
        """Return the error that a reply has failed by, which it has if it ends in the apology.

        Clients are told of no other failure. The call goes on, and some of them stop reading at an `error`.
        """
        if not self._failure or not self.call.client.ends_in_apology(ended.heard):
            return None
        failure, self._failure = self._failure, None
        return server_error(f"The {failure.source} failed: {failure.message}")

    def emit_audio(self, event: Json) -> None:
        """Send an audio event to the primary client."""
        self.primary.outbox.put(json.dumps(event))

    def greet(self) -> None:
        """Send the opening event to the primary client."""
        if opening := self.opening():
            self._put(opening, self.primary)

    def audio_in(self, event: Json, decoder: Decoder) -> AsyncIterator[Samples]:
        if not self.on_socket:
            raise unsupported("audio in events on a WebRTC call", "type")
        return audio_in(event.get("audio"), decoder)

    @property
    def speaks_for_author(self) -> bool:
        """Whether the event in hand is the back end's, or the author lets any client instruct the agent."""
        return self._from_back_end or self.call.client.agent.client_instructions != "ignore"

    def add_to_history(
        self, key: str, role: Literal["user", "assistant", "note"], text: str, after: Place = None
    ) -> None:
        """Add a client's message to the history.

        A caller's client can add only the caller's words. Anything else is quoted in a note, as its claim.
        """
        if role != "user" and not self.speaks_for_author:
            claim = "claims that you said" if role == "assistant" else "says"
            quoted = json.dumps(text, ensure_ascii=False)
            role, text = "note", f"The caller's own device, which proves nothing, {claim}: {quoted}"
        self.call.send(HistoryAdded(key, role, text, after))

    def check_instructions(self, text: str) -> None:
        """Refuse instructions that are too long for the model, or warn once if the agent ignores them."""
        agent, room = self.call.client.agent, INSTRUCTIONS_SHARE * self.call.client.prompt_tokens
        if agent.client_instructions == "append":
            room = max(room - tokens_in({"content": agent.instructions}), 0)
        if agent.client_instructions != "ignore":
            if text and tokens_in({"content": text}) > room:
                message = (
                    f"The instructions are over {room:.0f} tokens. Raise the server's llm_context_tokens."
                )
                raise Refusal("string_above_max_length", message, "instructions")
        elif text and not self._warned:
            self._warned = True
            log.warning(
                "A client's instructions are ignored. To use them, set the Agent's client_instructions."
            )

    def _put(self, event: Json, *clients: Client) -> None:
        text = json.dumps({"event_id": new_id("event")} | event)
        for client in clients:
            if client.may_get is None or event["type"] in client.may_get:
                client.outbox.put(text)

    def _follow(self, event: events.Event) -> None:
        while not self._frames.empty():  # the audio that came before the event goes first
            self.play(self._frames.get_nowait())
        match event:
            case events.Failure():
                self._failure = event
            case events.CallEnded(reason=events.BROKE_DOWN):
                self.emit_error(server_error(event.reason))
        self.read(event)

    async def _play_frames(self) -> None:
        while True:
            self.play(await self._frames.get())

    async def _serve(self, client: Client, socket: Socket) -> None:
        async with TaskGroup() as group:
            sending = group.create_task(self._send_events(client, socket))
            reading = group.create_task(self._read_client_events(client, socket))
            tasks = [sending, reading, group.create_task(self.call.wait_for_end())]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            client.outbox.close()
            await asyncio.wait([sending], timeout=FLUSH_SECONDS)
            for task in tasks:
                task.cancel()

    def _let_go(self, client: Client, reason: str) -> None:
        if client is self.primary:
            self.call.send(HangUp(reason))

    async def _send_events(self, client: Client, socket: Socket) -> None:
        try:
            await client.outbox.send_to(socket)
        except NotReading:
            self._let_go(client, STOPPED_READING)

    async def _read_client_events(self, client: Client, socket: Socket) -> None:
        """Handle a client's events until its socket closes or it exceeds its rate limit."""
        traffic, orders = TokenBucket(1000, 30_000), TokenBucket(20, 500)
        try:
            while (message := await socket.receive()) is not None and not self.call.ended:
                is_audio, cost = await self._handle(client, message), 1 + len(message) / BYTES_PER_COST
                if not traffic.spend(cost) or not (is_audio or orders.spend(cost)):
                    error = error_of(Refusal("rate_limit_exceeded", "Too many events were sent."))
                    self._put(self.error_event(error, None), client)
                    return self._let_go(client, "The client sent too many events.")
                await asyncio.sleep(0)  # so that a burst of events does not hold the loop
        except LineLost:
            return self._let_go(client, events.LINE_LOST)
        return self._let_go(client, CALLER_HUNG_UP)

    async def _handle(self, client: Client, message: str | bytes) -> bool:
        """Handle one message, and return whether it was valid audio."""
        event: Json = {}
        try:
            kind = str((event := parse_event(message)).get("type"))
            if not (handler := self.handlers.get(kind)):
                message = f"This session does not take {kind[:64]!r}. It takes {', '.join(self.handlers)}."
                raise Refusal("unsupported_event", message, "type")
            if client.may_send is not None and kind not in client.may_send:
                raise Refusal("event_not_allowed", f"This client may not send {kind} events.", "type")
            is_audio = "input_audio" in kind and kind.endswith(".append")
            async with self._one_at_a_time:
                self._from_back_end = client.is_back_end
                await handler(event)
        except VoiceServerError as error:
            self._put(self.error_event(error_of(error), client_id(event)), client)
            return False
        return is_audio


def client_id(event: Json) -> str | None:
    return given[:512] if isinstance(given := event.get("event_id"), str) else None
