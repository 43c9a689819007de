"""Long text in parts that fit a tool's result."""

from voice_server.tools.tool import ToolError

CHARACTERS = 3800  # leaves room for the note within the default result size


def excerpt(text: str, offset: int) -> str:
    if offset < 0 or (offset and offset >= len(text)):
        raise ToolError(f"offset is outside the text, which has {len(text)} characters.")
    end = offset + CHARACTERS
    if end >= len(text):
        return text[offset:] or "(empty)"
    end = text.rfind("\n", end - CHARACTERS // 4, end) + 1 or end
    return f"{text[offset:end]}\n[{len(text) - end} more characters. Use offset={end} to go on.]"
