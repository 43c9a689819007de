"""A coworking space's front desk: hot desks, meeting rooms, visitors and the post."""

import asyncio
import datetime
from typing import Literal

from voice_server import Agent, ToolError, tool

DESKS = {"quiet": 4, "open plan": 11, "standing": 0}
POST = {
    "bluebird": "There is a parcel for Bluebird, in locker 7.",
    "maple": "There are two letters for Maple, at the front desk.",
}


@tool(read_only=True)
def free_desks(zone: Literal["quiet", "open plan", "standing"]) -> str:
    """Check how many hot desks are free right now in a zone."""
    return f"{DESKS[zone]} {zone} desks are free." if DESKS[zone] else f"All the {zone} desks are taken."


@tool(read_only=True)
async def check_post(company: str) -> str:
    """Ask the post room whether any letters or parcels have come for a member company."""
    await asyncio.sleep(4)
    found = [post for name, post in POST.items() if name in company.lower()]
    return found[0] if found else f"Nothing has come for {company}."


@tool(confirm="Book the meeting room on {day} at {start}?")
def book_meeting_room(day: datetime.date, start: datetime.time, hours: int = 1) -> str:
    """Book the meeting room, for one hour unless the caller wants longer."""
    if hours > 4:
        raise ToolError("The room can be booked for four hours at most.")
    length = "an hour" if hours == 1 else f"{hours} hours"
    return f"The meeting room is booked on {day:%A} at {start:%H:%M}, for {length}."


@tool
def register_visitor(visitor_name: str, day: datetime.date, needs_parking: bool = False) -> str:
    """Put a member's guest on the visitor list, so that reception lets them in."""
    parking = ", with a parking space" if needs_parking else ""
    return f"{visitor_name} is on the visitor list for {day:%A}{parking}."


agent = Agent(
    "You are the front desk at The Loft, a coworking space at 40 Canal Street. "
    "Reception is staffed every day from eight to six, and members can get in at any hour with their fob. "
    "A day pass costs 22 pounds, and monthly membership costs 190 pounds. "
    "The meeting room seats ten, has a screen and a whiteboard, and costs 15 pounds an hour. "
    "Phone calls are not allowed in the quiet zone, so use the booths on the second floor. "
    "There are showers and bike racks in the basement. "
    "Answer in a sentence or two.",
    greeting="The Loft, front desk. How can I help?",
    tools=[free_desks, check_post, book_meeting_room, register_visitor],
)
