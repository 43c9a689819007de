"""The calls of one server: those that are live, and the journals of those that have ended."""

import asyncio
import logging
from collections import OrderedDict

from voice_server.agent import Agent
from voice_server.call.call import Call
from voice_server.engines.engines import Engines
from voice_server.errors import BadRequest, VoiceServerError
from voice_server.journal.commands import HangUp
from voice_server.journal.journal import Journal
from voice_server.settings import Settings
from voice_server.transports.webrtc.connection import Connection
from voice_server.transports.webrtc.offer import Offer

log = logging.getLogger("voice_server")
KEPT_JOURNALS = 500


class Unavailable(VoiceServerError):
    """The server cannot take a call now."""


class Switchboard:
    def __init__(self, agent: Agent, engines: Engines, settings: Settings) -> None:
        self.agent, self.engines, self.settings = agent, engines, settings
        self.ready = False
        self._calls: dict[str, Call] = {}
        self._past: OrderedDict[str, Journal] = OrderedDict()
        self._tasks: set[asyncio.Task[None]] = set()

    def live(self, call_id: str) -> Call | None:
        call = self._calls.get(call_id)
        return call if call and not call.journal.ended else None

    def journal(self, call_id: str) -> Journal | None:
        return call.journal if (call := self._calls.get(call_id)) else self._past.get(call_id)

    async def answer(self, offer: Offer, pipeline: str | None) -> tuple[Call, str]:
        try:
            call = Call(self.agent, self.engines, self.settings, pipeline)
        except VoiceServerError as error:
            raise BadRequest(str(error)) from None
        if not self.ready:
            raise Unavailable("The models are still loading.")
        if sum(not other.journal.ended for other in self._calls.values()) >= self.settings.max_calls:
            raise Unavailable(f"The server is at its limit of {self.settings.max_calls} calls (max_calls).")
        self._calls[call.id] = call
        try:
            connection = Connection(call)
            answer = await connection.answer(offer)
        except BaseException:
            del self._calls[call.id]
            raise
        self._tasks.add(task := asyncio.create_task(self._hold(call, connection)))
        task.add_done_callback(self._tasks.discard)
        return call, answer

    async def close(self) -> None:
        self.ready = False
        for call in self._calls.values():
            call.send(HangUp("The server stopped."))
        await asyncio.gather(*self._tasks)

    async def _hold(self, call: Call, connection: Connection) -> None:
        log.info("call %s started", call.id)
        try:
            await connection.run()
        except Exception:
            log.exception("call %s lost its connection", call.id)
        finally:
            self._past[call.id] = self._calls.pop(call.id).journal
            if len(self._past) > KEPT_JOURNALS:
                self._past.popitem(last=False)
            log.info("call %s ended", call.id)
