"""The benchmark's second agent: async tools, string arguments, and a request that takes two steps."""

import asyncio
import os
import sqlite3
from contextlib import closing

from voice_server import Agent, ToolError, tool

GUESTS = {"johnson": "315", "miller": "208", "garcia": "126"}
BILLS = {"315": 480, "208": 195, "126": 72}
FORECASTS = {"paris": "rain and 11 degrees", "london": "fog and 8 degrees", "madrid": "sun and 27 degrees"}


def record(kind: str, detail: str) -> None:
    with closing(sqlite3.connect(os.environ["HOTEL_DATABASE"])) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS done (kind TEXT, detail TEXT)")
        db.execute("INSERT INTO done VALUES (?, ?)", [kind, detail.lower()])


@tool(read_only=True)
async def find_room(surname: str) -> dict[str, str]:
    """Find a guest's room number from their surname."""
    if not (room := next((room for name, room in GUESTS.items() if name in surname.lower()), None)):
        raise ToolError(f"No guest is called {surname}.")
    return {"surname": surname, "room": room}


@tool(read_only=True)
async def room_bill(room: str) -> dict[str, str | int]:
    """Get how much a room owes."""
    await asyncio.sleep(3)
    if room not in BILLS:
        raise ToolError(f"There is no room {room}.")
    return {"room": room, "dollars_owed": BILLS[room]}


@tool(read_only=True)
async def weather(city: str) -> str:
    """Get the weather forecast for a city."""
    await asyncio.sleep(3)
    return FORECASTS.get(city.lower(), "There is no forecast for that city.")


@tool
async def send_to_room(room: str, item: str) -> str:
    """Have housekeeping bring something to a room."""
    record("sent", f"{room} {item}")
    return f"On its way to room {room}: {item}."


@tool(confirm="Book a table for {people} at {hour} o'clock?")
async def book_table(people: int, hour: int) -> str:
    """Book a table in the restaurant."""
    record("table", f"{people} at {hour % 12}")
    return f"Booked a table for {people} at {hour} o'clock."


agent = Agent(
    "You are the concierge of the Harbour Hotel. Breakfast is at seven. The pool is on the roof. "
    "Answer in one short sentence.",
    tools=[find_room, room_bill, weather, send_to_room, book_table],
)
