"""The live calls of one server."""

import asyncio
import logging

from voice_server.agent import Agent
from voice_server.call.call import Call
from voice_server.engines.engines import Engines
from voice_server.errors import BadRequest, Unavailable, VoiceServerError
from voice_server.journal.commands import HangUp
from voice_server.reasoning.backend import Backend
from voice_server.server.observers import Observers
from voice_server.settings import Settings
from voice_server.telemetry.logs import current_call
from voice_server.transports.webrtc.connection import Connection
from voice_server.transports.webrtc.offer import Offer

log = logging.getLogger("voice_server")


class Switchboard:
    def __init__(self, agent: Agent, engines: Engines, settings: Settings, observers: Observers) -> None:
        self.observers = observers
        self.agent, self.engines, self.settings = agent, engines, settings
        self.backend: Backend | None = None  # once all is warm
        self._calls: dict[str, Call] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def live(self, call_id: str) -> Call | None:
        call = self._calls.get(call_id)
        return call if call and not call.journal.ended else None

    def ready(self) -> Backend:
        if not self.backend:
            raise Unavailable("The models are still loading.")
        return self.backend

    async def journal(self, call_id: str) -> list[str] | None:
        """Each event as JSON."""
        if call := self._calls.get(call_id):
            return [event.to_json() for event in call.journal.events]
        return await self.ready().archive.journal(call_id)

    async def answer(self, offer: Offer, pipeline: str | None, caller: str | None) -> tuple[Call, str]:
        backend = self.ready()
        try:
            call = Call(
                self.agent, self.engines, self.settings, pipeline, workshop=backend.workshop, caller=caller
            )
        except VoiceServerError as error:
            raise BadRequest(str(error)) from None
        if sum(not other.journal.ended for other in self._calls.values()) >= self.settings.max_calls:
            raise Unavailable(f"The server is at its limit of {self.settings.max_calls} calls (max_calls).")
        self._calls[call.id] = call
        try:
            connection = Connection(call)
            answer = await connection.answer(offer)
        except BaseException:
            del self._calls[call.id]
            raise
        self._tasks.add(task := asyncio.create_task(self._hold(call, connection, backend)))
        task.add_done_callback(self._tasks.discard)
        return call, answer

    async def close(self) -> None:
        self.backend = None
        for call in self._calls.values():
            call.send(HangUp("The server stopped."))
        await asyncio.gather(*self._tasks)

    async def _hold(self, call: Call, connection: Connection, backend: Backend) -> None:
        current_call.set(call.id)
        observing = asyncio.create_task(self.observers.follow(call, backend.archive))
        try:
            await connection.run()
        except Exception:
            log.exception("The call lost its connection.")
        finally:
            call.send(HangUp("The connection failed."))
            await observing
            del self._calls[call.id]
