"""WebRTC calls in our own protocol, which sends events on a data channel and allows reconnecting."""

import json
import secrets
from functools import partial

from voice_server.call.call import LOST, Call
from voice_server.call.inputs import HangUp, SetAway, refusal_of
from voice_server.errors import BadRequest
from voice_server.journal.callers_view import CallersView
from voice_server.journal.events import LINE_LOST, Event, OutsideEvent
from voice_server.journal.failures import logged_failure
from voice_server.json_input import MAX_MESSAGE_BYTES
from voice_server.task_group import TaskGroup
from voice_server.transports.call_host import CallHost
from voice_server.transports.client_inputs import ClientInputs, Flooding
from voice_server.transports.sockets import Socket

from .connection import Connection
from .offer import Offer

LOST_AFTER_SECONDS = 1.5
RESUME_SECONDS = 30
WATCH_SECONDS = 0.1
STILL_HERE = '{"type":"still_here"}'  # from a client that has no audio to send


class WebCalls:
    """Answers WebRTC offers, and keeps the calls that can be resumed after a network change."""

    def __init__(self, call_host: CallHost) -> None:
        self._call_host = call_host
        self._resumable: dict[str, _WebCall] = {}

    async def answer(self, call: Call, offer: Offer, key: str | None) -> str:
        """Return the SDP answer for a new call. Whoever holds `key`, if given, can connect to it again."""
        answer = await (web_call := _WebCall(self._call_host, call, key)).connect(offer, 0)
        if key:
            self._resumable[call.id] = web_call
            watching = self._call_host.attach(call, web_call.watch())
            watching.add_done_callback(lambda _: self._resumable.pop(call.id))
        return answer

    async def resume(self, call_id: str, offer: Offer, key: str, seen: int) -> str | None:
        """Move a call to a new connection and return the SDP answer, or None if the key is not the call's."""
        web_call = self._resumable.get(call_id)
        if not web_call or not secrets.compare_digest(web_call.key or "", key):
            return None
        return await web_call.connect(offer, seen)


class _WebCall:
    def __init__(self, call_host: CallHost, call: Call, key: str | None) -> None:
        self._call_host, self._call, self.key = call_host, call, key
        self._connection: Connection | None = None
        self._alive_at: float | None = None
        self._inputs = ClientInputs(resends=True)

    async def connect(self, offer: Offer, seen: int) -> str:
        connection = Connection(
            self._call, self._call_host.settings, offer, "events", partial(self._talk, seen=seen)
        )
        answer = await connection.answer()
        if self._connection:
            self._connection.drop()
        self._connection, connection.on_down = connection, self._on_down
        self._call_host.attach(self._call, self._run(connection))
        return answer

    async def _run(self, connection: Connection) -> None:
        try:
            await connection.run()
        finally:
            if self._connection is connection:
                self._silent_for()  # which keeps when it last brought anything
                self._connection = None

    async def watch(self) -> None:
        """Pause the agent while nothing arrives, so that its words do not count as heard.

        Hang up if that lasts for `RESUME_SECONDS`.
        """
        call = self._call
        while not call.ended:
            await call.wait_for_end(WATCH_SECONDS)
            call.send(SetAway(LOST, (silent := self._silent_for()) > LOST_AFTER_SECONDS))
            if silent > RESUME_SECONDS:
                call.send(HangUp(LINE_LOST))

    def _silent_for(self) -> float:
        signs = [self._alive_at, self._connection.heard_at if self._connection else None]
        self._alive_at = max(filter(None, signs), default=None)
        return self._call.now() - self._alive_at if self._alive_at else 0.0

    def _on_down(self, reason: str) -> None:
        if not self.key or self._silent_for() <= LOST_AFTER_SECONDS:
            self._call.send(HangUp(reason))

    async def _talk(self, socket: Socket, seen: int) -> None:
        view = CallersView()
        async with TaskGroup() as group:
            reading = group.create_task(self._read_client_events(socket))
            async for event in self._call.follow():
                if len(message := _packed(view.of(event))) <= MAX_MESSAGE_BYTES and (seen := seen - 1) < 0:
                    await socket.send(message.decode())
            reading.cancel()

    async def _read_client_events(self, socket: Socket) -> None:
        while (message := await socket.receive()) is not None:
            self._alive_at = self._call.now()
            try:
                if message == STILL_HERE:
                    self._inputs.count()
                elif isinstance(command := self._inputs.read(message), OutsideEvent):
                    raise BadRequest(refusal_of(command))
                elif command:
                    self._call.send(command)
            except Flooding:
                self._call.send(HangUp("The client sent too many events."))
                return
            except BadRequest as error:
                self._call.send(logged_failure("client", error))


def _packed(event: Event) -> bytes:
    """Return an event as UTF-8. With spaces and escapes, the largest message would not fit the channel."""
    text = json.dumps({"type": event.type} | vars(event), ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")  # which is JSON's escape for a lone surrogate too
