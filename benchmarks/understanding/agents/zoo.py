"""A zoo's visitor line: feeding times, tickets, wheelchairs and lost property."""

import asyncio
import datetime
from typing import Literal

from voice_server import Agent, ToolError, tool

FEEDS = {
    "penguins": "The penguins are fed at 11:30, at Pebble Beach.",
    "otters": "The otters are fed at 14:00, by the boathouse.",
    "lions": "The lions are fed at 15:00, at the Savannah Lookout.",
    "giraffes": "The giraffes have no public feed this season.",
}
HANDED_IN = {"scarf": "the gift shop", "camera": "the ranger's office", "teddy": "the first aid hut"}


@tool(read_only=True)
def feeding_time(animal: Literal["penguins", "otters", "lions", "giraffes"]) -> str:
    """Look up when and where visitors can watch an animal being fed."""
    return FEEDS[animal]


@tool(read_only=True)
async def search_lost_property(item: str) -> str:
    """Check whether a lost item has been handed in."""
    await asyncio.sleep(4)
    for thing, place in HANDED_IN.items():
        if thing in item.lower():
            return f"A {thing} was handed in, and is waiting at {place}."
    return "Nothing like that has been handed in."


@tool(confirm="Book tickets for {people} people on {day}?")
def book_tickets(day: datetime.date, people: int, with_train: bool = False) -> str:
    """Book entry tickets, with or without rides on the safari train."""
    if people > 15:
        raise ToolError("Groups of more than 15 must book by email.")
    train = ", with the safari train" if with_train else ""
    return f"{people} tickets are booked for {day:%A}{train}. Pay at the gate."


@tool
def reserve_wheelchair(surname: str, day: datetime.date, arrival: datetime.time | None = None) -> str:
    """Put a wheelchair aside for a visitor."""
    when = f"{day:%A} at {arrival:%H:%M}" if arrival else f"{day:%A}"
    return f"A wheelchair is reserved for {surname} on {when}, at the main gate."


agent = Agent(
    "You answer the visitor line for Fernhill Zoo, on Beacon Road. "
    "The zoo is open every day from ten to five, and the last entry is at four. "
    "Tickets are 18 pounds each, and children under three get in free. "
    "Picnics are welcome on the lawn by the lake, but barbecues and balloons are not allowed. "
    "No dogs may come in, except assistance dogs. "
    "Parking costs 4 pounds for the day, and wheelchairs are free to borrow. "
    "Be cheerful and brief.",
    greeting="Fernhill Zoo, how can I help?",
    tools=[feeding_time, search_lost_property, book_tickets, reserve_wheelchair],
)
