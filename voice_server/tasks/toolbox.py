"""An agent as the reasoner sees it: its instructions, and its tools by name, with those of its toolsets."""

import asyncio
import logging
from collections.abc import Mapping, Sequence

from voice_server.agent import Agent
from voice_server.engines.protocols import Entry, ToolSpec
from voice_server.languages import Language, language_of
from voice_server.tasks import prompts
from voice_server.tools.tool import AnyTool, Driver, Tool, Toolset

log = logging.getLogger("voice_server")


class Toolsets:
    """Each is opened once, however many agents have it."""

    def __init__(self) -> None:
        self._openings: dict[int, tuple[Toolset, asyncio.Task[Sequence[AnyTool] | None]]] = {}

    async def open(self, toolset: Toolset) -> None:
        """One that has failed is tried again."""
        if not (known := self._openings.get(id(toolset))) or (known[1].done() and known[1].result() is None):
            known = self._openings[id(toolset)] = toolset, asyncio.create_task(_tools_of(toolset))
        await asyncio.shield(known[1])

    def tools_of(self, toolset: Toolset) -> Sequence[AnyTool] | None:
        _, opening = self._openings.get(id(toolset), (None, None))
        return opening.result() if opening and opening.done() else None

    async def aclose(self) -> None:
        openings, self._openings = self._openings.values(), {}
        for _, opening in openings:
            opening.cancel()
        await asyncio.gather(*(opening for _, opening in openings), return_exceptions=True)
        await asyncio.gather(*(toolset.aclose() for toolset, _ in openings), return_exceptions=True)


class Toolbox:
    def __init__(self, agent: Agent, toolsets: Toolsets, *, small: bool, advises: bool) -> None:
        self.agent = agent
        self._shared, self._small, self._advises = toolsets, small, advises
        self._toolsets: list[Toolset] = [item for item in agent.tools if not isinstance(item, Tool)]

    @property
    def tools(self) -> dict[str, AnyTool]:
        """Of two with one name, the author's own function comes first, then the earlier toolset."""
        own = [item for item in self.agent.tools if isinstance(item, Tool)]
        tools: dict[str, AnyTool] = {}
        for group in [own, *map(self._shared.tools_of, self._toolsets)]:
            for tool in group or ():
                tools.setdefault(tool.name, tool)
        return tools

    @property
    def complete(self) -> bool:
        return all(self._shared.tools_of(toolset) is not None for toolset in self._toolsets)

    @property
    def specs(self) -> list[ToolSpec]:
        return [spec_of(tool) for tool in self.tools.values()]

    @property
    def reasoners_specs(self) -> list[ToolSpec]:
        return [*self.specs, *[prompts.ADVISE] * self._advises]

    @property
    def system(self) -> Entry:
        return self.system_in(language_of(self.agent.language))

    def system_in(self, language: Language) -> Entry:
        return prompts.system_entry(self.instructions_in(language), small=self._small)

    def instructions_in(self, language: Language) -> str:
        # A small model takes many seconds to read a prompt anew, so its own changes only with the day.
        today = prompts.today(self.agent.timezone, with_time=not self._small)
        parts = self.agent.instructions, today, prompts.speak_in(language)
        return " ".join(filter(None, parts)).strip()

    async def open(self) -> None:
        """One toolset that fails costs only its own tools."""
        await asyncio.gather(*map(self._shared.open, self._toolsets))


async def _tools_of(toolset: Toolset) -> Sequence[AnyTool] | None:
    try:
        return list(await toolset.open())
    except Exception as error:
        log.warning("A toolset is out of use until the next task. %s", error)
        return None


def sole_driver(tools: Mapping[str, AnyTool]) -> Driver | None:
    return next((tool for tool in tools.values() if isinstance(tool, Driver) and len(tools) == 1), None)


def spec_of(tool: AnyTool) -> ToolSpec:
    return ToolSpec(tool.name, tool.description, tool.arguments.schema)
