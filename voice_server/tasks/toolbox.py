"""An agent's instructions and tools as the reasoner gets them, and the opening and closing of toolsets."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from types import FunctionType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from voice_server.agent import Agent
from voice_server.engines.protocols import Entry, ToolSpec
from voice_server.languages import Language, language_of
from voice_server.tasks import prompts
from voice_server.tasks.small import strategy_for
from voice_server.tools.tool import AnyTool, Driver, Tool, Toolset

log = logging.getLogger("voice_server")
RESERVED_SECONDS = 90  # longer than a phone rings


class _Opened(NamedTuple):
    toolset: Toolset
    opening: asyncio.Task[Sequence[AnyTool] | None]  # gives None if it failed


class Toolsets:
    """The open toolsets of one server. Each is opened once, however many agents have it.

    A toolset is closed when its last user has gone: a call, a task or a warm-up. One that calls share is
    kept open without users, since an MCP server may take seconds to start.
    Toolsets, agents and users need not be hashable, so each is looked up by its `id`.
    """

    def __init__(self) -> None:
        self._opened: dict[int, _Opened] = {}
        self._closing: dict[int, asyncio.Task[None]] = {}
        self._users: dict[int, Callable[[], Agent | None]] = {}
        self._reserved: dict[int, tuple[Agent, asyncio.TimerHandle]] = {}
        self._kept: dict[int, Toolset] = {}
        self._had_a_call = WeakValueDictionary[int, Toolset]()

    def keep(self, toolsets: Iterable[Toolset]) -> None:
        """Leave these open until shutdown, once they have been opened."""
        self._kept |= {id(toolset): toolset for toolset in toolsets}

    def add_user(self, user: object, current_agent: Callable[[], Agent | None]) -> None:
        """Keep the toolsets of the user's agent open. A handover may change which agent that is."""
        self._users[id(user)] = current_agent

    def remove_user(self, user: object) -> None:
        del self._users[id(user)]
        self._close_unused()

    def reserve(self, agent: Agent) -> None:
        """Start opening the toolsets for a call to come.

        Nothing reports a call that is refused or never connects, so the reservation runs out.
        """
        self._unreserve(agent)
        timer = asyncio.get_running_loop().call_later(RESERVED_SECONDS, self._expire, agent)
        self._reserved[id(agent)] = agent, timer
        self._start_opening(agent, retry=False)

    def call_began(self, agent: Agent) -> None:
        """End the agent's reservation, and reopen its toolsets if that had run out."""
        self._unreserve(agent)
        self._start_opening(agent, retry=False)

    def call_ended(self, agent: Agent) -> None:
        """Keep those of the agent's toolsets that an earlier call also had, since they are shared."""
        self._unreserve(agent)  # a handover has made one
        for toolset in _toolsets_of(agent):
            if id(toolset) in self._had_a_call:
                self.keep([toolset])
            with suppress(TypeError):  # it has `__slots__`
                self._had_a_call[id(toolset)] = toolset

    async def open(self, agent: Agent) -> None:
        """Open the agent's toolsets, retrying any that has failed. A failure costs only its own tools."""
        if openings := self._start_opening(agent, retry=True):
            await asyncio.wait(openings)

    def tools_of(self, toolset: Toolset) -> Sequence[AnyTool] | None:
        """Return a toolset's tools, or None if it is not open."""
        opened = self._opened.get(id(toolset))
        return opened.opening.result() if opened and opened.opening.done() else None

    async def aclose(self) -> None:
        for agent, _ in list(self._reserved.values()):
            self._unreserve(agent)
        for key in list(self._opened):
            self._start_closing(key)
        await asyncio.gather(*self._closing.values(), return_exceptions=True)

    def _unreserve(self, agent: Agent) -> None:
        if reservation := self._reserved.pop(id(agent), None):
            reservation[1].cancel()

    def _expire(self, agent: Agent) -> None:
        self._unreserve(agent)
        self._close_unused()

    def _start_opening(self, agent: Agent, *, retry: bool) -> list[asyncio.Task[Any]]:
        for toolset in _toolsets_of(agent):
            opened = self._opened.get(id(toolset))
            if not opened or (retry and opened.opening.done() and opened.opening.result() is None):
                opening = asyncio.create_task(_open(toolset, after=self._closing.get(id(toolset))))
                self._opened[id(toolset)] = _Opened(toolset, opening)
        return [self._opened[id(toolset)].opening for toolset in _toolsets_of(agent)]

    def _close_unused(self) -> None:
        agents = [current_agent() for current_agent in self._users.values()]
        agents += [agent for agent, _ in self._reserved.values()]
        used = {id(toolset) for agent in agents if agent for toolset in _toolsets_of(agent)}
        for key in self._opened.keys() - used - self._kept.keys():
            self._start_closing(key)

    def _start_closing(self, key: int) -> None:
        def forget(_: object) -> None:
            if self._closing.get(key) is closing:
                del self._closing[key]

        opened = self._opened.pop(key)
        opened.opening.cancel()
        closing = self._closing[key] = asyncio.create_task(_close(opened, after=self._closing.get(key)))
        closing.add_done_callback(forget)


class Toolbox:
    """An agent's system prompt, and its tools by name, including those of its open toolsets.

    Args:
        small: The prompt is for a small reasoner.
        advises: The reasoner may give the chat model hints, if it is able to.
    """

    def __init__(self, agent: Agent, toolsets: Toolsets, *, small: bool, advises: bool) -> None:
        self.agent, self._toolsets = agent, toolsets
        self._strategy = strategy_for(small=small)
        self._advises = advises and self._strategy.may_advise

    @property
    def tools(self) -> dict[str, AnyTool]:
        """The tools by name. In a clash, the author's own function wins, then the earlier toolset."""
        own = [item for item in self.agent.tools if isinstance(item, Tool)]
        tools: dict[str, AnyTool] = {}
        for group in [own, *map(self._toolsets.tools_of, _toolsets_of(self.agent))]:
            for tool in group or ():
                tools.setdefault(tool.name, tool)
        return tools

    @property
    def complete(self) -> bool:
        """Whether every toolset has opened."""
        return all(self._toolsets.tools_of(toolset) is not None for toolset in _toolsets_of(self.agent))

    @property
    def specs(self) -> list[ToolSpec]:
        return [ToolSpec(tool.name, tool.description, tool.arguments.schema) for tool in self.tools.values()]

    @property
    def reasoners_specs(self) -> list[ToolSpec]:
        """The specs, with that of the advice tool if the reasoner is offered it."""
        return [*self.specs, *[prompts.ADVISE] * self._advises]

    @property
    def system(self) -> Entry:
        """The system message in the agent's own language."""
        return self.system_in(language_of(self.agent.language))

    def system_in(self, language: Language) -> Entry:
        return {"role": "system", "content": self._strategy.system_prompt(self.instructions_in(language))}

    def instructions_in(self, language: Language) -> str:
        """Return the agent's instructions, with the date and the language to speak."""
        today = prompts.today(self.agent.timezone, with_time=self._strategy.is_told_the_time)
        parts = self.agent.instructions, today, prompts.speak_in(language)
        return " ".join(filter(None, parts)).strip()


def sole_driver(tools: Mapping[str, AnyTool]) -> Driver | None:
    """Return the only tool, if there is just one and it is a driver."""
    return next((tool for tool in tools.values() if isinstance(tool, Driver) and len(tools) == 1), None)


def _toolsets_of(agent: Agent) -> list[Toolset]:
    return [item for item in agent.tools if not isinstance(item, Tool)]


def reachable_toolsets(*roots: object) -> list[Toolset]:
    """Return the toolsets that these agents and functions refer to, directly or through collections.

    Before the first call, those are the ones that the author made once, for all calls to share.
    """
    found: list[Toolset] = []
    waiting: list[Any] = list(roots)
    seen: set[int] = set()
    while waiting:
        if id(item := waiting.pop()) in seen:
            continue
        seen.add(id(item))
        if issubclass(type(item), Toolset):
            found.append(item)
        elif isinstance(item, Agent | Tool):
            waiting += vars(item).values()
        elif isinstance(item, dict | list | tuple | set):
            waiting += item.values() if isinstance(item, dict) else item
        elif isinstance(item, FunctionType):
            with suppress(ValueError):  # a variable of its closure has no value yet
                variables = inspect.getclosurevars(item)
                waiting += [*variables.nonlocals.values(), *variables.globals.values()]
    return found


async def _open(toolset: Toolset, *, after: asyncio.Task[None] | None) -> Sequence[AnyTool] | None:
    if after:
        await asyncio.wait([after])
    try:
        return list(await toolset.open())
    except Exception as error:
        log.warning("A toolset is out of use until the next task. %s", error)
        return None


async def _close(opened: _Opened, *, after: asyncio.Task[None] | None) -> None:
    await asyncio.wait([opened.opening, *filter(None, [after])])
    try:
        await opened.toolset.aclose()
    except Exception as error:
        log.warning("A toolset could not be closed. %s", error)
