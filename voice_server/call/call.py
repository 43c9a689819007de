"""One conversation. A transport feeds it audio and commands, and reads its bus and journal."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from voice_server.agent import Agent
from voice_server.audio.bus import Bus
from voice_server.audio.input import AudioInput
from voice_server.audio.playout import Playout
from voice_server.call.backend import Backend
from voice_server.call.client_tools import ClientTools
from voice_server.call.control import Control
from voice_server.call.desk.desk import Desk
from voice_server.call.dictation import Dictation
from voice_server.call.ending import wind_up
from voice_server.call.gauges import Gauges
from voice_server.call.history import History
from voice_server.call.prompt_budget import prompt_budget
from voice_server.call.shelf import Shelf
from voice_server.call.tongue import Tongue
from voice_server.call_info import CallInfo
from voice_server.engines.plugins import load_plugin
from voice_server.journal import commands, events
from voice_server.journal.failures import logged_failure
from voice_server.journal.journal import Journal
from voice_server.journal.steering import HistoryAdded
from voice_server.profiler.critical_path import TurnTimer
from voice_server.settings import Settings
from voice_server.store.records import new_id
from voice_server.tasks.prompts import NO_TOOLS_OF_ITS_OWN, speak_in, today

log = logging.getLogger("voice_server")


class Pipeline(Protocol):
    async def __call__(self, call: "Call") -> None:
        """Hold the conversation until cancelled."""


def pipeline_named(name: str, settings: Settings) -> Pipeline:
    """A pipeline may have `check(settings)`, which raises if it cannot run with them."""
    pipeline: Pipeline = load_plugin("pipeline", name)
    getattr(pipeline, "check", lambda _: None)(settings)
    return pipeline


class Call:
    """`agent` must have been equipped by the backend."""

    def __init__(self, agent: Agent, backend: Backend, info: CallInfo, pipeline: str | None = None) -> None:
        self.backend, self.engines, self.settings = backend, backend.engines, backend.settings
        name = (pipeline or self.settings.pipeline).lower()
        self._pipeline: Pipeline = pipeline_named(name, self.settings)
        self.id, self.info, self.first_agent = new_id(backend.tag), info, agent
        self.maker: str | None = None  # who placed it, as the server's routes know them
        self.state: Any = agent.state()
        self.fields: dict[str, Any] = {}  # for its report, once it has ended
        self.journal = Journal()
        self.bus = Bus()
        self.audio_input = AudioInput(self.journal, self.bus.caller)
        self.playout = Playout(self.journal, self.bus.agent)
        self.dictation = Dictation(self.audio_input)
        self.tongue = Tongue(self)
        self.control = Control(self)
        self.client_tools = ClientTools()
        self.model_calls_tools: Callable[[], bool] = lambda: (
            False
        )  # an audio model does, so no router is asked
        # Set by the pipeline as it stops: recognises the turn that was still open.
        self.last_words: Callable[[], Coroutine[Any, Any, str]] | None = None
        self.written = False  # replies are read, and not heard
        budget = partial(prompt_budget, self.engines.chat_model, self.settings)
        self.history = History(self.journal, "", budget, talk_only=self.engines.chat_model.small)
        self.desk: Desk | None = None
        self._gauges = Gauges(self.bus, self.playout, self.journal)
        self._connected = asyncio.Event()
        self._away: set[str] = set()
        self._jobs: asyncio.Queue[Callable[[], Coroutine[Any, Any, None]]] = asyncio.Queue()
        self._clients_instructions = ""
        self.journal.record(
            events.CallStarted(name, info.transport, info.from_number, info.to_number, info.outbound)
        )
        self.take_agent(agent)

    def take_agent(self, agent: Agent) -> None:
        self.agent, task_manager = agent, self.backend.task_manager
        self.tongue.take_agent(agent)
        library = agent.documents and self.backend.libraries[Path(agent.documents)]
        self.shelf = Shelf(library, agent.instructions, lambda: self.tongue.heard) if library else None
        if self.desk:
            self.desk.take_agent()
        elif agent.tools and task_manager:
            self.desk = Desk(self, task_manager)
            self.spawn(self.desk.run)
        self.refresh_instructions()

    def refresh_instructions(self) -> None:
        self.instruct(self._clients_instructions)

    def spawn(self, job: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """It runs until the call ends."""
        self._jobs.put_nowait(job)

    @property
    def connected(self) -> bool:
        return self._connected.is_set()

    @property
    def recognition_hint(self) -> str:
        words = ", ".join(self.agent.vocabulary)
        return f"{self.tongue.heard.hint} {words}{'.' * bool(words)} {self.dictation.hint}".strip()

    def connect(self, codec_ms: float = 0.0) -> None:
        """Audio can flow. Until then nothing is played, so that no greeting is lost."""
        if not self.connected:
            self.journal.record(events.CallConnected(codec_ms))
            self._connected.set()

    def instruct(self, clients_own: str) -> None:
        """Sets the fast model's instructions, with as much of a client's as the author allows."""
        agent, self._clients_instructions = self.agent, clients_own
        rule = agent.client_instructions if clients_own else "ignore"
        delegates = bool(agent.tools and self.engines.router and not self.engines.chat_model.small)
        parts = [agent.instructions * (rule != "replace"), clients_own * (rule != "ignore")]
        parts += [NO_TOOLS_OF_ITS_OWN * delegates, today(agent.timezone, with_time=True)]
        parts += [speak_in(self.tongue.spoken)]
        self.history.instructions = "\n\n".join(filter(None, parts))

    def send(self, command: commands.Command) -> None:
        match command:
            case HistoryAdded(role="user"):
                self.journal.record(replace(command, text=self.dictation.hide_if_secret(command.text)))
            case events.Event():
                self.journal.record(command)
            case commands.TypeText(text):
                self.journal.record(events.TextReceived(self.dictation.hide_if_secret(text)))
            case commands.PressKeys(keys):
                self.control.keypad.press(keys.upper())
            case commands.Notify(name, data):
                self.journal.record(events.OutsideEvent(name, data))
            case commands.Approve() | commands.CancelTask() if self.desk:
                self.desk.press(command)
            case commands.ReportPlayed(reply, round_trip_ms, buffer_ms):
                self.journal.record(events.ClientPlayed(reply, round_trip_ms, buffer_ms))
            case commands.SetAway(reason, away) if away != (reason in self._away):
                self._away ^= {reason}
                self.audio_input.deaf = bool(self._away)
                self.playout.set_away(bool(self._away))
                self.journal.record(events.LineChanged(tuple(sorted(self._away))))
            case commands.HangUp(reason):
                self.control.keypad.flush()
                self.playout.cut()
                self._gauges.read(self.journal.now())
                self.journal.record(
                    events.CallEnded(events.TRANSFERRED if "joined" in self._away else reason)
                )

    def report(self, source: str, error: BaseException) -> None:
        self.journal.record(logged_failure(source, error, self.dictation.scrub))

    async def run(self) -> None:
        """Returns when the call has ended and all of its tasks have."""
        with self.journal.awaiting_last_words() as add_last_words:
            await self._converse()
            if self.last_words:
                add_last_words(await self.last_words())
        self.fields = await wind_up(self, self.first_agent)

    async def _converse(self) -> None:
        reason = events.SERVER_STOPPED
        try:
            async with asyncio.TaskGroup() as group:
                jobs = [
                    self._pipeline(self),
                    self.audio_input.run(),
                    self._play(),
                    self._gauges.run(),
                    self.control.run(),
                    self._run_jobs(),
                ]
                tasks = [group.create_task(job) for job in jobs]
                with self.engines.scheduler.load.of_a_call():
                    await self._time_turns()
                for task in tasks:
                    task.cancel()
        except Exception:
            log.exception("The call broke down.")
            reason = "The server had an internal error."
        finally:
            self.send(commands.HangUp(reason))

    async def _run_jobs(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                group.create_task((await self._jobs.get())())

    async def _play(self) -> None:
        await self._connected.wait()
        await self.playout.run()

    async def _time_turns(self) -> None:
        timer = TurnTimer()
        async for event in self.journal.follow():
            if timing := timer.read(event):
                self.journal.record(timing)
