"""Tools with which the reasoner turns to the caller, or to itself."""

from voice_server.tools.context import TaskContext, ToolContext
from voice_server.tools.tool import tool


@tool(read_only=True)
async def ask_caller(question: str, ctx: ToolContext) -> str:
    """Ask the caller a question, and wait for the answer."""
    answer = await ctx.ask(question)
    return "The caller gave no answer." if answer is None else f"The caller said: {answer}"


@tool(read_only=True)
async def subtask(request: str, ctx: TaskContext) -> str:
    """Hand a self-contained part of the work to a helper with the same tools, and get its answer."""
    return await ctx.subtask(request)


@tool(read_only=True)
async def speak(text: str, ctx: ToolContext, urgent: bool = False) -> str:
    """Tell the caller something while the work goes on."""
    ctx.say(text, urgent=urgent)
    return "It will be said."


@tool(read_only=True)
async def show_text(text: str, ctx: ToolContext) -> str:
    """Put text on the caller's screen, such as a link, a code or a list."""
    ctx.show(text)
    return "It was sent to the screen."
