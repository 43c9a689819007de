"""Timers, which outlive a hang-up and a restart."""

from typing import Literal

from voice_server.tools.context import TaskContext
from voice_server.tools.tool import AnyTool, ToolError, tool

LONGEST_SECONDS = 366 * 86400
SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400}
Unit = Literal["seconds", "minutes", "hours", "days"]


def timers(*, work: bool = False) -> list[AnyTool]:
    """Spoken reminders. With `work`, also requests that wake the reasoner later."""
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
