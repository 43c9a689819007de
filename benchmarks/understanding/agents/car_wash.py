"""A car wash and valeting business: bookings, cars in progress, extras and the monthly plan."""

import datetime
from typing import Literal

from voice_server import Agent, ToolError, tool

JOBS = {
    53: "The red Fiesta is being vacuumed, and will be ready in 20 minutes.",
    76: "The silver Golf is finished, and is parked in bay 2.",
    91: "The black Volvo is next in the queue, and will be ready in 45 minutes.",
}
EXTRAS = {"wax": 8, "tyre shine": 3, "air freshener": 2}


@tool(read_only=True)
def car_progress(ticket: int) -> str:
    """Look up whether a car that was left with us is ready, by its ticket number."""
    if ticket not in JOBS:
        raise ToolError(f"There is no ticket {ticket} today.")
    return JOBS[ticket]


@tool
def add_extra(ticket: int, extra: Literal["wax", "tyre shine", "air freshener"]) -> str:
    """Add an extra to a car that is with us now."""
    if ticket not in JOBS:
        raise ToolError(f"There is no ticket {ticket} today.")
    return f"The {extra} is added to ticket {ticket}, for {EXTRAS[extra]} pounds."


@tool(confirm="Book a {service} on {day} at {time}?")
def book_clean(
    service: Literal["hand wash", "mini valet", "full valet"],
    day: datetime.date,
    time: datetime.time,
    pet_hair: bool = False,
) -> str:
    """Book a car in to be cleaned, noting whether there is pet hair to remove."""
    note = ", with pet hair removal" if pet_hair else ""
    return f"Your {service} is booked for {day:%A} at {time:%H:%M}{note}."


@tool(confirm="Cancel the monthly plan for {registration}?")
def cancel_plan(registration: str) -> str:
    """Cancel a car's monthly wash plan, by its number plate."""
    return f"The plan for {registration.upper()} is cancelled, and stops at the end of the month."


agent = Agent(
    "You take calls for Gleam Car Wash, behind the petrol station on Foundry Street. "
    "We are open seven days a week, from eight to seven. "
    "A hand wash is 12 pounds, a mini valet is 30 pounds, and a full valet is 65 pounds. "
    "A full valet takes three hours, and is the only service that includes shampooing the seats. "
    "We clean cars and small vans, but not motorbikes or caravans. "
    "We take cards only, and there is a waiting room with free coffee. "
    "Keep your replies short and friendly.",
    greeting="Gleam Car Wash, what can I do for you?",
    tools=[car_progress, add_extra, book_clean, cancel_plan],
)
