"""An agent's tools by name, those of its toolsets included."""

import asyncio
import logging
from collections.abc import Sequence

from voice_server.engines.protocols import ToolSpec
from voice_server.errors import VoiceServerError
from voice_server.tools.tool import AnyTool, Tool, Toolset

log = logging.getLogger("voice_server")


class Toolbox:
    def __init__(self, items: Sequence[AnyTool | Toolset]) -> None:
        self.tools = {item.name: item for item in items if isinstance(item, Tool)}
        self._toolsets = [item for item in items if not isinstance(item, Tool)]
        self._unopened = list(self._toolsets)
        self._opening: asyncio.Future[list[None]] | None = None

    @property
    def complete(self) -> bool:
        return not self._unopened

    @property
    def specs(self) -> list[ToolSpec]:
        return [spec_of(tool) for tool in self.tools.values()]

    async def open(self) -> None:
        """Tries each toolset that is not open yet. One that fails costs only its own tools."""
        if not self._opening or self._opening.done():
            self._opening = asyncio.gather(*map(self._open, self._unopened))
        await asyncio.shield(self._opening)

    async def aclose(self) -> None:
        if self._opening:
            self._opening.cancel()
            await asyncio.gather(self._opening, return_exceptions=True)
        await asyncio.gather(*(toolset.aclose() for toolset in self._toolsets), return_exceptions=True)

    async def _open(self, toolset: Toolset) -> None:
        try:
            tools = {tool.name: tool for tool in await toolset.open()}
            if twice := tools.keys() & self.tools.keys():
                raise VoiceServerError(f"Two tools are named {min(twice)}.")
        except Exception as error:
            log.warning("A toolset is out of use until the next task. %s", error)
        else:
            self.tools |= tools
            self._unopened.remove(toolset)


def spec_of(tool: AnyTool) -> ToolSpec:
    return ToolSpec(tool.name, tool.description, tool.arguments.schema)
