"""Tools with which the reasoner talks to the caller, starts sub-tasks and sets timers."""

from typing import Literal

from voice_server.tools.context import TaskContext, ToolContext
from voice_server.tools.tool import AnyTool, ToolError, tool

LONGEST_SECONDS = 366 * 86400
SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400}
Unit = Literal["seconds", "minutes", "hours", "days"]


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


def timers(*, work: bool = False) -> list[AnyTool]:
    """Return tools for spoken reminders, which outlive a hang-up and a restart.

    With `work`, add one for requests that wake the reasoner later.
    """
    return [set_timer, cancel_timers, *[do_later] * work]


@tool
async def set_timer(after: float, unit: Unit, reminder: str, ctx: TaskContext) -> str:
    """Remind the caller of something after a while."""
    await ctx.set_timer(_seconds(after, unit), reminder, wakes_reasoner=False)
    return f"The timer is set for {after:g} {unit}."


@tool
async def do_later(after: float, unit: Unit, request: str, ctx: TaskContext) -> str:
    """Have a request carried out after a while."""
    await ctx.set_timer(_seconds(after, unit), request, wakes_reasoner=True)
    return f"It will be done in {after:g} {unit}."


@tool
async def cancel_timers(ctx: TaskContext) -> str:
    """Cancel the caller's timers and reminders."""
    cancelled = await ctx.cancel_timers()
    return f"Cancelled: {'; '.join(cancelled)}" if cancelled else "There were no timers."


def _seconds(after: float, unit: Unit) -> float:
    if not 0 < (seconds := after * SECONDS[unit]) <= LONGEST_SECONDS:
        raise ToolError("A timer runs for more than no time, and at most a year.")
    return seconds
