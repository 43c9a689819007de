"""Changes what a call is run with: its agent, its language, and what its client has asked for."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from voice_server.agent import KEPT_AT_HANDOVER, Agent, llm_function_of, taking_over
from voice_server.call.call import Call
from voice_server.call.pipeline import Pipeline
from voice_server.call.small import fast_model_for
from voice_server.call_info import CallInfo
from voice_server.conversation.active_agent import ActiveAgent, ClientOptions, LanguageState, language_for
from voice_server.conversation.history import History
from voice_server.conversation.retriever import Retriever
from voice_server.documents.library import Library
from voice_server.engines.lineups import Lineups
from voice_server.errors import NoVoice
from voice_server.jobs import Jobs
from voice_server.journal.authoring import AgentUpdated
from voice_server.journal.events import Event, HandedOver, LanguageDetected
from voice_server.journal.sink import EventSink
from voice_server.languages import Language, language_of
from voice_server.settings import Settings
from voice_server.store.records import Origin
from voice_server.tasks.call_tasks import CallTasks
from voice_server.tasks.manager import TaskManager
from voice_server.tasks.prompts import speak_in, today
from voice_server.tools.call_control import CallError
from voice_server.tools.threads import ToolThreads

# Places a call to a destination, and returns once it is answered.
Ring = Callable[[str, Agent], Awaitable[Call]]


class CallServices(Protocol):
    """What a call needs of the process that it runs in."""

    lineups: Lineups
    settings: Settings
    tag: str
    threads: ToolThreads
    task_manager: TaskManager | None
    libraries: dict[Path, Library]
    ring: Ring | None

    async def equip(self, agent: Agent) -> None:
        """Load what an agent needs: its engines, its voice and its documents."""

    def origin_of(self, agent: Agent, info: CallInfo) -> Origin: ...


def check_pipeline_suits(agent: Agent, pipeline: Pipeline) -> None:
    """Raise if an audio model would get round what the agent has asked for."""
    asked = {
        "on_reply": agent.on_reply,
        "speculate=False": not agent.speculate,
        "a function as llm": llm_function_of(agent),
    }
    if pipeline.audio_model and (name := next((name for name in asked if asked[name]), None)):
        raise CallError(f"This pipeline's model hears and speaks for itself, so it cannot serve {name}.")


class Setup:
    """The only writer of a call's `ActiveAgent`, and of the fast model's instructions."""

    def __init__(
        self,
        events: EventSink,
        jobs: Jobs,
        host: CallServices,
        active: ActiveAgent,
        history: History,
        tasks: CallTasks,
        info: CallInfo,
        pipeline: Pipeline,
    ) -> None:
        self._pipeline, self._changing = pipeline, asyncio.Lock()
        self._events, self._jobs, self._host, self._info = events, jobs, host, info
        self._active, self._history, self._tasks = active, history, tasks
        self._detected: Language | None = None  # it is settled once, so nothing can flip it later

    def take_agent(self, agent: Agent) -> None:
        """Make an agent that the host has equipped the active one."""
        active = self._active
        active.engines = self._host.lineups.of(agent)
        active.settings = active.engines.settings or self._host.settings
        active.agent, active.language = agent, language_for(agent, active.engines, active.settings)
        active.retriever = None
        if agent.documents:
            library = self._host.libraries[Path(agent.documents)]
            active.retriever = Retriever(library, agent.instructions)
        if active.language.undecided and self._detected:
            self._switch_to(self._detected)
        self._tasks.take_agent(self._host.task_manager)
        self._instruct()

    async def hand_over(self, agent: Agent) -> None:
        """Equip another agent, with the call's engines where it has none, and make it the active one."""
        async with self._changing:
            agent = taking_over(agent, self._active.agent, KEPT_AT_HANDOVER)
            check_pipeline_suits(agent, self._pipeline)
            await self._host.equip(agent)
            self.take_agent(agent)
            self._events.send(HandedOver(agent.name))

    async def update(self, changes: Mapping[str, Any]) -> None:
        """Change fields of the active agent. After a failure, it is as it was."""
        async with self._changing:
            active = self._active
            await self._host.equip(agent := replace(active.agent, **changes))
            if voice := changes.get("voice"):  # equipping lets a missing voice pass
                await self._host.lineups.of(agent).try_out(active.apology, voice)
            self.take_agent(agent)
            self._events.send(AgentUpdated(tuple(changes)))

    def configure(self, options: ClientOptions) -> None:
        self._active.client = options
        self._instruct()
        fast_model_for(self._active.engines.chat_model).prepare_for_client(self._active)

    def read(self, event: Event) -> None:
        if isinstance(event, LanguageDetected):
            self._detected = language_of(event.language)
            self._switch_to(self._detected)
            self._instruct()

    def _switch_to(self, language: Language) -> None:
        active = self._active
        try:
            voice = active.engines.synthesiser.voice_for(language.code, active.language.voice)
        except NoVoice as error:
            active.language = replace(active.language, heard=language, undecided=False)
            if not active.agent.floor_policy:  # which may well speak another language than it hears
                self._events.report("voice", error)
        else:
            active.language = LanguageState(language, language, voice, undecided=False)
            self._jobs.start(active.engines.try_out(active.apology, voice, quietly=True))

    def _instruct(self) -> None:
        agent, model = self._active.agent, self._active.engines.chat_model
        fast = fast_model_for(model)
        parts = [
            self._active.instructions,
            fast.tools_note(model) if agent.tools else "",
            fast.caller_note(self._info),
            today(agent.timezone, with_time=True),
            speak_in(self._active.language.spoken),
        ]
        self._history.instructions = "\n\n".join(filter(None, parts))
