"""Finds the tool that a turn asks for."""

from collections.abc import Sequence
from dataclasses import dataclass

from voice_server.choosing.fields import Field, fields_of
from voice_server.engines.protocols import ToolSpec
from voice_server.understanding import queries
from voice_server.understanding.queries import Reader

MOST_READ = 6  # of more tools, only the likeliest are read beside the turn
COMPOSED = 0.85  # the least chance on which a parameter is left to the reasoner


@dataclass(frozen=True)
class Fit:
    """A tool, and the chance that a turn asks for it."""

    tool: ToolSpec
    chance: float


async def best_tool(reader: Reader, text: str, tools: Sequence[ToolSpec]) -> Fit | None:
    if len(tools) > MOST_READ:
        described = [f"{queries.in_words(tool.name)}: {tool.description}" for tool in tools]
        tools = [tools[at] for at in await reader.shortlist(text, described, MOST_READ)]
    fits = []
    for tool in tools:
        choices = [choice for field in fields_of(tool) or () for choice in field.parameter.choices]
        reading = await reader.read(queries.tool(text, tool.name, tool.description, choices))
        fits.append(Fit(tool, reading.chance("yes")))
    return max(fits, key=lambda fit: fit.chance, default=None)


async def spoken_fields(reader: Reader, tool: ToolSpec) -> list[Field] | None:
    """Return a tool's fields if a caller can give all that it needs, or None if a model must write some."""
    if (fields := fields_of(tool)) is None:
        return None
    spoken = []
    for field in fields:
        is_text = field.parameter.kind == "str"
        if (
            not is_text
            or (await reader.read(queries.source_of(tool.name, field.told))).chance("composed") < COMPOSED
        ):
            spoken.append(field)
        elif field.required:
            return None
    return spoken
