"""A council's waste line: collection days, missed bins, the recycling centre and bulky items."""

import asyncio
import datetime
from typing import Literal

from voice_server import Agent, ToolError, tool

ROUNDS = {"oak road": "Tuesday", "victoria street": "Thursday", "park avenue": "Friday"}
BULKY = {581: "sofa", 674: "fridge", 829: "mattress"}


@tool(read_only=True)
async def collection_day(street: str) -> str:
    """Look up which day the bins are collected on a street."""
    await asyncio.sleep(4)
    if day := ROUNDS.get(street.lower()):
        return f"Bins on {street} are collected on {day}."
    return f"{street} is not on any of our rounds."


@tool
def report_missed_bin(house_number: int, street: str, colour: Literal["black", "blue", "green"]) -> str:
    """Report a bin that was not emptied."""
    return f"The {colour} bin at {house_number} {street} is reported, and will be emptied within two days."


@tool(confirm="Book the recycling centre on {day} at {time}?")
def book_recycling_centre(
    day: datetime.date, time: datetime.time, vehicle: Literal["car", "van"] = "car"
) -> str:
    """Book a slot to take waste to the recycling centre (the tip)."""
    return f"Your {vehicle} is booked in on {day:%A} at {time:%H:%M}."


@tool(confirm="Cancel bulky collection {reference}?")
def cancel_bulky_collection(reference: int) -> str:
    """Cancel the collection of a bulky item, such as furniture."""
    if reference not in BULKY:
        raise ToolError(f"There is no booking {reference}.")
    return f"The collection of your {BULKY[reference]} is cancelled."


agent = Agent(
    "You answer the waste collection line for Eastmere Council. "
    "The black bin is for general rubbish, the blue bin for paper, cans and glass, "
    "and the green bin for garden waste. "
    "Bins must be at the kerb by seven in the morning, with the lid closed. "
    "The recycling centre on Quarry Lane is open daily from eight to four, and is free for residents. "
    "Batteries and paint must go to the recycling centre, never in a bin. "
    "Be polite and keep it short.",
    greeting="Eastmere Council waste line, how can I help?",
    tools=[collection_day, report_missed_bin, book_recycling_centre, cancel_bulky_collection],
)
