"""One conversation. A transport feeds it audio and commands, and reads its bus and journal."""

import asyncio
import logging
import secrets
from typing import Any, Protocol

from voice_server.agent import Agent
from voice_server.audio.bus import Bus
from voice_server.audio.inlet import Inlet
from voice_server.audio.playout import Playout
from voice_server.call.desk.desk import Desk
from voice_server.call.gauges import Gauges
from voice_server.call.history import History
from voice_server.engines.engines import Engines
from voice_server.engines.plugins import load_plugin
from voice_server.journal import events
from voice_server.journal.commands import Approve, CancelTask, Command, HangUp, Notify, ReportPlayed, TypeText
from voice_server.journal.journal import Journal
from voice_server.profiler.critical_path import TurnTimer
from voice_server.reasoning.prompts import NO_TOOLS_OF_ITS_OWN
from voice_server.reasoning.workshop import Workshop
from voice_server.settings import Settings

log = logging.getLogger("voice_server")


class Pipeline(Protocol):
    async def __call__(self, call: "Call") -> None:
        """Hold the conversation until cancelled."""


class Call:
    def __init__(
        self,
        agent: Agent,
        engines: Engines,
        settings: Settings,
        pipeline: str | None = None,
        *,
        workshop: Workshop | None = None,
        caller: str | None = None,
    ) -> None:
        """An agent with tools needs a `workshop`. `caller` is an id that the transport vouches for."""
        name = (pipeline or settings.pipeline).lower()
        self._pipeline: Pipeline = load_plugin("pipeline", name)
        self.id, self.caller = secrets.token_hex(16), caller
        self.state: dict[str, Any] = {}
        self.agent, self.engines, self.settings = agent, engines, settings
        self.journal = Journal()
        self.bus = Bus()
        self.inlet = Inlet(self.journal, self.bus.caller)
        self.playout = Playout(self.journal, self.bus.agent)
        instructions, small = agent.instructions, engines.chat_model.small
        if workshop and engines.router and not small:
            instructions += f"\n\n{NO_TOOLS_OF_ITS_OWN}"
        budget = settings.llm_context_tokens - settings.llm_max_tokens
        self.history = History(self.journal, instructions, budget, talk_only=small)
        self.desk = Desk(self, workshop) if workshop else None
        self._gauges = Gauges(self.bus, self.playout, self.journal)
        self._connected = asyncio.Event()
        self.journal.record(events.CallStarted(name))

    def connect(self, codec_ms: float = 0.0) -> None:
        """Audio can flow. Until then nothing is played, so that no greeting is lost."""
        self.journal.record(events.CallConnected(codec_ms))
        self._connected.set()

    def send(self, command: Command) -> None:
        match command:
            case TypeText(text):
                self.journal.record(events.TextReceived(text))
            case Notify(name, data):
                self.journal.record(events.OutsideEvent(name, data))
            case Approve() | CancelTask() if self.desk:
                self.desk.press(command)
            case ReportPlayed(reply, round_trip_ms, buffer_ms):
                self.journal.record(events.ClientPlayed(reply, round_trip_ms, buffer_ms))
            case HangUp(reason):
                self.playout.cut()
                self._gauges.read(self.journal.now())
                self.journal.record(events.CallEnded(reason))

    def report(self, source: str, error: BaseException) -> None:
        message = str(error) or type(error).__name__
        log.warning("The %s failed: %s", source, message)
        self.journal.record(events.Failure(source, message))

    async def run(self) -> None:
        """Returns when the call has ended and all of its tasks have."""
        reason = "The server stopped."
        try:
            async with asyncio.TaskGroup() as group:
                jobs = [
                    self._pipeline(self),
                    self.inlet.run(),
                    self._play(),
                    self._gauges.run(),
                    *([self.desk.run()] if self.desk else []),
                ]
                tasks = [group.create_task(job) for job in jobs]
                await self._time_turns()
                for task in tasks:
                    task.cancel()
        except Exception:
            log.exception("The call broke down.")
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
