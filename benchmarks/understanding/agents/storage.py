"""A self-storage firm: prices, balances, payments and viewings."""

import asyncio
import datetime
from typing import Literal

from voice_server import Agent, ToolError, tool

UNITS = {"small": (6, 55), "medium": (2, 90), "large": (0, 140)}
BALANCES = {114: 90.0, 236: 72.5, 351: 0.0, 408: 140.0}


def owed(unit: int) -> float:
    if unit not in BALANCES:
        raise ToolError(f"There is no unit {unit}.")
    return BALANCES[unit]


@tool(read_only=True)
def check_availability(size: Literal["small", "medium", "large"]) -> dict[str, str | int]:
    """Check how many units of a size are vacant, and the monthly price."""
    vacant, price = UNITS[size]
    return {"size": size, "vacant_units": vacant, "dollars_per_month": price}


@tool(read_only=True)
async def account_balance(unit: int) -> str:
    """Look up how much a customer owes on their unit."""
    await asyncio.sleep(4)
    return f"The balance on unit {unit} is {owed(unit):g} dollars."


@tool(confirm="Charge {amount} dollars to the card on file for unit {unit}?")
def take_payment(unit: int, amount: float) -> str:
    """Take a rent payment from the card on file."""
    owed(unit)
    return f"A payment of {amount:g} dollars was taken for unit {unit}."


@tool(confirm="Book a viewing on {day} at {time}?")
def book_viewing(day: datetime.date, time: datetime.time, name: str | None = None) -> str:
    """Book a visit to look at the storage units."""
    who = f" for {name}" if name else ""
    return f"A viewing is booked{who} on {day:%A} at {time:%H:%M}."


agent = Agent(
    "You take calls for Keystone Self Storage, at 40 Harbor Road. "
    "The office is staffed daily from nine to five, and the gate is open from six in the morning "
    "to ten at night. "
    "The minimum stay is one month, and customers must give two weeks' notice to leave. "
    "Food, fuel and fireworks may not be stored. "
    "The site has cameras, and every unit has its own alarm. "
    "The office sells padlocks for 12 dollars and boxes for 3 dollars. "
    "Answer in a sentence or two.",
    greeting="Keystone Self Storage, what can I do for you?",
    tools=[check_availability, account_balance, take_payment, book_viewing],
)
