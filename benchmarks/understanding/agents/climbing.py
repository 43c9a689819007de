"""An indoor climbing centre: how busy it is, taster sessions, memberships and club waiting lists."""

import datetime
from typing import Literal

from voice_server import Agent, ToolError, tool

CROWDS = {
    "bouldering": "The bouldering room is busy, with 48 climbers in.",
    "ropes": "The ropes hall is quiet, with 9 climbers in.",
    "gym": "The gym is empty.",
}
MEMBERS = {1275, 3048, 6612}


@tool(read_only=True)
def how_busy(area: Literal["bouldering", "ropes", "gym"]) -> str:
    """Check how many people are in an area right now."""
    return CROWDS[area]


@tool(confirm="Book a taster session for {people} on {day} at {time}?")
def book_taster(day: datetime.date, time: datetime.time, people: int) -> str:
    """Book a beginners' taster session with an instructor."""
    if people > 6:
        raise ToolError("A taster session takes six people at most.")
    return f"Your taster session for {people} is booked on {day:%A} at {time:%H:%M}."


@tool(confirm="Freeze membership {member_number} for {months} months?")
def freeze_membership(member_number: int, months: int) -> str:
    """Pause a membership and its payments for some months."""
    if member_number not in MEMBERS:
        raise ToolError(f"There is no member {member_number}.")
    return f"Membership {member_number} is frozen for {months} months, with nothing to pay meanwhile."


@tool
def join_club_list(child_name: str, age: int, has_climbed_before: bool = False) -> str:
    """Put a child on the waiting list for the kids' club."""
    if age < 6:
        raise ToolError("The kids' club starts at age six.")
    group = "improvers" if has_climbed_before else "beginners"
    return f"{child_name} is on the waiting list for the {group} group. The wait is about five weeks."


agent = Agent(
    "You answer the phone at Crux Climbing, in the old chapel on Station Road. "
    "We are open every day from nine in the morning until ten at night. "
    "Day entry is 13 pounds, shoe hire is 4 pounds, and chalk is free. "
    "Beginners must take a taster session first, which lasts 90 minutes and costs 25 pounds a person, "
    "with all equipment included. "
    "The kids' club is for ages six to fourteen, and meets on Saturday mornings. "
    "Spectators can watch for free from the cafe on the balcony. "
    "Be friendly, and keep answers short.",
    greeting="Crux Climbing, how can I help?",
    tools=[how_busy, book_taster, freeze_membership, join_club_list],
)
