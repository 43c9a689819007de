"""One conversation. A transport feeds it audio and commands, and reads its bus and journal."""

import asyncio
import logging
import secrets
from typing import Protocol

from voice_server.agent import Agent
from voice_server.audio.bus import Bus
from voice_server.audio.inlet import Inlet
from voice_server.audio.playout import Playout
from voice_server.call.history import History
from voice_server.call.timing import TurnTimer
from voice_server.engines.engines import Engines
from voice_server.engines.plugins import load_plugin
from voice_server.journal import events
from voice_server.journal.commands import Command, HangUp, Notify, TypeText
from voice_server.journal.journal import Journal
from voice_server.settings import Settings

log = logging.getLogger("voice_server")


class Pipeline(Protocol):
    async def __call__(self, call: "Call") -> None:
        """Hold the conversation until cancelled."""


class Call:
    def __init__(
        self, agent: Agent, engines: Engines, settings: Settings, pipeline: str | None = None
    ) -> None:
        name = (pipeline or settings.pipeline).lower()
        self._pipeline: Pipeline = load_plugin("pipeline", name)
        self.id = secrets.token_hex(16)
        self.agent, self.engines, self.settings = agent, engines, settings
        self.journal = Journal()
        self.bus = Bus()
        self.inlet = Inlet(self.journal, self.bus.caller)
        self.playout = Playout(self.journal, self.bus.agent)
        self.history = History(
            self.journal, agent.instructions, settings.llm_context_tokens - settings.llm_max_tokens
        )
        self._connected = asyncio.Event()
        self.journal.record(events.CallStarted(name))

    def connect(self) -> None:
        """Audio can flow. Until then nothing is played, so that no greeting is lost."""
        self.journal.record(events.CallConnected())
        self._connected.set()

    def send(self, command: Command) -> None:
        match command:
            case TypeText(text):
                self.journal.record(events.TextReceived(text))
            case Notify(name, data):
                self.journal.record(events.OutsideEvent(name, data))
            case HangUp(reason):
                self.playout.cut()
                self.journal.record(events.CallEnded(reason))

    def report(self, source: str, error: BaseException) -> None:
        message = str(error) or type(error).__name__
        log.warning("call %s: %s failed: %s", self.id[:8], source, message)
        self.journal.record(events.Failure(source, message))

    async def run(self) -> None:
        """Returns when the call has ended and all of its tasks have."""
        reason = "The server stopped."
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [
                    group.create_task(job) for job in (self._pipeline(self), self.inlet.run(), self._play())
                ]
                await self._time_turns()
                for task in tasks:
                    task.cancel()
        except Exception:
            log.exception("call %s broke down", self.id[:8])
            reason = "The server had an internal error."
        finally:
            self.send(HangUp(reason))

    async def _play(self) -> None:
        await self._connected.wait()
        await self.playout.run()

    async def _time_turns(self) -> None:
        timer = TurnTimer()
        async for event in self.journal.follow():
            if timing := timer.read(event):
                self.journal.record(timing)
