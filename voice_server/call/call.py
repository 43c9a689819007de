"""One conversation. A transport feeds it audio and commands, and reads its bus and journal."""

import asyncio
import logging
import secrets
from dataclasses import asdict
from typing import Any, Protocol

from voice_server.agent import Agent
from voice_server.audio.bus import Bus
from voice_server.audio.inlet import Inlet
from voice_server.audio.playout import Playout
from voice_server.call.client_tools import ClientTools
from voice_server.call.control import Control
from voice_server.call.desk.desk import Desk
from voice_server.call.gauges import Gauges
from voice_server.call.history import History
from voice_server.call.parties import Parties
from voice_server.engines.engines import Engines
from voice_server.engines.plugins import load_plugin
from voice_server.journal import commands, events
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
        parties: Parties | None = None,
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
        parties = parties or Parties()
        self.control = Control(self, parties)
        self.client_tools = ClientTools()
        self.written = False  # replies are read, and not heard
        small = engines.chat_model.small
        self._role = NO_TOOLS_OF_ITS_OWN if workshop and engines.router and not small else ""
        self.history = History(
            self.journal, "", settings.llm_context_tokens - settings.llm_max_tokens, talk_only=small
        )
        self.instruct("")
        self.desk = Desk(self, workshop) if workshop else None
        self._gauges = Gauges(self.bus, self.playout, self.journal)
        self._connected = asyncio.Event()
        self._away: set[str] = set()
        self.journal.record(events.CallStarted(name, **asdict(parties)))

    @property
    def connected(self) -> bool:
        return self._connected.is_set()

    def connect(self, codec_ms: float = 0.0) -> None:
        """Audio can flow. Until then nothing is played, so that no greeting is lost."""
        if not self.connected:
            self.journal.record(events.CallConnected(codec_ms))
            self._connected.set()

    def instruct(self, clients_own: str) -> None:
        """Sets the fast model's instructions, with as much of a client's as the author allows."""
        rule = self.agent.client_instructions if clients_own else "ignore"
        parts = [self.agent.instructions * (rule != "replace"), clients_own * (rule != "ignore"), self._role]
        self.history.instructions = "\n\n".join(filter(None, parts))

    def send(self, command: commands.Command) -> None:
        match command:
            case events.Event():
                self.journal.record(command)
            case commands.TypeText(text):
                self.journal.record(events.TextReceived(text))
            case commands.PressKeys(keys):
                self.journal.record(events.KeysPressed(keys.upper()))
            case commands.Notify(name, data):
                self.journal.record(events.OutsideEvent(name, data))
            case commands.Approve() | commands.CancelTask() if self.desk:
                self.desk.press(command)
            case commands.ReportPlayed(reply, round_trip_ms, buffer_ms):
                self.journal.record(events.ClientPlayed(reply, round_trip_ms, buffer_ms))
            case commands.SetAway(reason, away) if away != (reason in self._away):
                self._away ^= {reason}
                self.inlet.deaf = bool(self._away)
                self.playout.set_away(bool(self._away))
                self.journal.record(events.LineChanged(tuple(sorted(self._away))))
            case commands.HangUp(reason):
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
                    self.control.run(),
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
            self.send(commands.HangUp(reason))

    async def _play(self) -> None:
        await self._connected.wait()
        await self.playout.run()

    async def _time_turns(self) -> None:
        timer = TurnTimer()
        async for event in self.journal.follow():
            if timing := timer.read(event):
                self.journal.record(timing)
