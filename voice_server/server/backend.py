"""What the calls of one process share: the engines, the store, the task manager and the documents."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from voice_server.agent import Agent
from voice_server.call.setup import Ring
from voice_server.call_info import CallInfo
from voice_server.conversation.active_agent import language_for
from voice_server.documents.library import Library
from voice_server.engines.engines import Engines
from voice_server.engines.lineups import Lineups
from voice_server.engines.protocols import Reasoner, calls_tools
from voice_server.engines.senses import Senses
from voice_server.errors import StoreError, VoiceServerError
from voice_server.languages import language_of
from voice_server.listening.end_of_turn import text_model
from voice_server.server.agent_resolver import AgentResolver
from voice_server.server.context_checks import check_instructions_fit, check_tools_fit
from voice_server.settings import Settings
from voice_server.store.archive import Archive
from voice_server.store.database import Database, open_database
from voice_server.store.files import Files
from voice_server.store.ledger import Ledger
from voice_server.store.project_file import Source
from voice_server.store.projects import Project, open_project
from voice_server.store.records import Origin
from voice_server.tasks.manager import TaskManager
from voice_server.tasks.toolbox import reachable_toolsets
from voice_server.tasks.upkeep import open_task_manager
from voice_server.tasks.warming import Warming
from voice_server.tools.threads import ToolThreads

log = logging.getLogger("voice_server")
INDEX_AT_START_SECONDS, INDEX_IN_CALL_SECONDS = 30, 3  # to wait; indexing then goes on in the background


class Backend:
    """The resources that calls share. The task manager and libraries open when an agent first needs them."""

    def __init__(
        self,
        resolver: AgentResolver,
        project: Project,
        engines: Engines,
        settings: Settings,
        database: Database,
        tag: str,
        data_dir: Path,
    ) -> None:
        self.resolver, self.engines, self.settings, self.database = resolver, engines, settings, database
        self.project, self.archive = project, Archive(database, project, words=settings.store_words)
        self.lineups = Lineups(engines)
        self.files = Files(database, data_dir, project)
        self.task_manager: TaskManager | None = None  # once an agent has needed one
        self.libraries: dict[Path, Library] = {}
        self.ring: Ring | None = None  # given by a server with a phone line
        self.threads, self.adopts, self.scratch = ToolThreads(), True, False
        self.tag, self.ledger = tag, Ledger(database, project, words=settings.store_words, tag=tag)
        self._data_dir = data_dir
        self._shared_toolsets = reachable_toolsets(
            resolver.source, *resolver.likely
        )  # before any call makes one
        self._warming: Warming | None = None
        self._stack, self._opening = AsyncExitStack(), asyncio.Lock()

    async def agent_for(self, info: CallInfo) -> Agent:
        """Return the agent for a call, with everything that it needs opened."""
        await self.equip(agent := await self.resolver.agent_for(info, self.threads))
        return agent

    async def equip(self, agent: Agent, *, at_start: bool = False) -> None:
        """Load an agent's engines, check that it fits them, and start opening its tools and documents."""
        engines = await self._load_engines(agent, at_start=at_start)
        settings = engines.settings or self.settings
        if (
            agent.tools or self.task_manager
        ):  # a call keeps its tasks when an agent with no tools takes it over
            await engines.add_reasoner(settings)
        await check_instructions_fit(agent, engines, settings)
        apology = settings.apology or language_of(agent.language).phrase("apology")
        await engines.try_out(apology, language_for(agent, engines, settings).voice, quietly=not at_start)
        if agent.tools:
            (await self._open_task_manager()).start(agent)
            if not (engines.reader_for(language_of(agent.language).code) or calls_tools(engines.chat_model)):
                engines.load_late(settings, with_reasoner=False)
        if folder := agent.documents and Path(agent.documents):
            if folder not in self.libraries:
                await self._open_library(folder)
            await self.libraries[folder].until_indexed(
                INDEX_AT_START_SECONDS if at_start else INDEX_IN_CALL_SECONDS
            )

    def origin_of(self, agent: Agent, info: CallInfo) -> Origin:
        """Return what a task stores about the call that started it, so that its agent can be made again.

        The `scope` keeps what one business has to tell a caller out of their calls to another.
        """
        own_number = info.from_number if info.outbound else info.to_number
        business = {"scope": ""}
        if not isinstance(self.resolver.source, Agent):
            digest = hashlib.sha256(agent.instructions.encode(errors="replace")).hexdigest()[:16]
            business = {"scope": agent.name or own_number or "", "instructions": digest}
        kept = {name: getattr(info, name) for name in ("transport", "from_number", "to_number", "outbound")}
        return business | {"language": agent.language, "call": kept | {"metadata": dict(info.metadata)}}

    async def get_ready(self) -> None:
        """Prepare the agents that are known at start-up, and take up any stored tasks."""
        await asyncio.to_thread(text_model.shipped)
        with suppress(StoreError):  # that has been reported
            if not isinstance(self.resolver.source, Agent) and await self.ledger.has_work():
                await self._open_task_manager()
        for agent in reversed(
            self.resolver.likely or [Agent("", voice=self.settings.voice)]
        ):  # so that the first is left in the reasoner's cache
            await self.equip(agent, at_start=True)
            if agent.tools:
                await (await self._open_task_manager()).finish(agent)
                assert self.task_manager
                check_tools_fit(self.task_manager.toolbox_of(agent), self._reasoner_of(agent))

    def degraded(self) -> list[str]:
        """Return the names of the parts that are failing or on their fallback."""
        return ["store"] * self.database.failing + self.lineups.fallen_back()

    async def aclose(self) -> None:
        try:
            await self._stack.aclose()
        finally:
            self.threads.close()

    async def _load_engines(self, agent: Agent, *, at_start: bool = False) -> Engines:
        try:
            return await self.lineups.load(agent)
        except Exception as error:
            if at_start:
                raise
            log.warning("An agent's engines could not be loaded: %s", error)  # it is not for the caller
            raise VoiceServerError("Sorry, the agent could not be set up for this call.") from None

    def _reasoner_of(self, agent: Agent) -> Reasoner:
        engines = self.lineups.of(agent)
        assert engines.reasoner
        return engines.reasoner

    async def _open_task_manager(self) -> Warming:
        async with self._opening:
            if not self._warming:
                opening = open_task_manager(
                    self._agent_of_task,
                    self._reasoner_of,
                    self.settings,
                    self.ledger,
                    self.files,
                    self.threads,
                    Senses(self.engines, self.settings),
                    adopts=self.adopts,
                )
                self.task_manager = await self._stack.enter_async_context(opening)
                self.task_manager.toolsets.keep(self._shared_toolsets)
                self._warming = Warming(self.task_manager)
            return self._warming

    async def _open_library(self, folder: Path) -> None:
        embedder = await self.engines.late_embedder(self.settings)
        if folder not in self.libraries:
            home = self._data_dir / "documents"
            library = Library(folder, home, embedder, self.settings, watches=not self.scratch)
            self.libraries[folder] = library
            self._stack.push_async_callback(library.aclose)

    async def _agent_of_task(self, origin: Origin, caller: str | None) -> Agent:
        info = CallInfo(**origin.get("call", {"transport": "task"}), caller=caller)
        engines = await self._load_engines(agent := await self.resolver.agent_for(info, self.threads))
        await engines.add_reasoner(engines.settings or self.settings)
        return agent


@asynccontextmanager
async def open_backend(
    resolver: AgentResolver,
    source: Source | str,
    engines: Engines,
    settings: Settings,
    *,
    adopts: bool = True,
    scratch: bool = False,
    starts_engines: bool = True,
    database: Database | None = None,
    threads: ToolThreads | None = None,
    tag: str = "",
) -> AsyncIterator[Backend]:
    """Open the store, start the engines, and yield a ready backend. With `scratch`, nothing stays on disk."""
    async with AsyncExitStack() as stack:
        database = database or await stack.enter_async_context(open_database(None if scratch else settings))
        project = Project(str(source)) if scratch else await open_project(database, settings, source)
        data_dir = Path(stack.enter_context(TemporaryDirectory())) if scratch else settings.data_dir
        if starts_engines:
            await stack.enter_async_context(engines.running())
        backend = await stack.enter_async_context(
            aclosing(Backend(resolver, project, engines, settings, database, tag, data_dir))
        )
        backend.adopts, backend.scratch, backend.threads = adopts, scratch, threads or backend.threads
        await backend.get_ready()
        yield backend
