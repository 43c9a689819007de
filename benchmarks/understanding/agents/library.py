"""A public library: the catalogue, renewals, fines and study rooms."""

import asyncio
import datetime
from typing import Literal

from voice_server import Agent, ToolError, tool

SHELVES = {"rebecca": "fiction", "the hobbit": "fantasy", "treasure island": "children's"}
CARDS = {2841: "Maria Lopez", 3906: "Tom Becker", 7153: "Grace Chen"}


def check_card(card_number: int) -> None:
    if card_number not in CARDS:
        raise ToolError(f"There is no library card {card_number}.")


@tool(read_only=True)
async def search_catalogue(title: str, kind: Literal["book", "audiobook", "DVD"] = "book") -> str:
    """Check whether the library has a title available to borrow."""
    await asyncio.sleep(4)
    if section := SHELVES.get(title.lower()):
        return f"The {kind} of {title} is available in the {section} section."
    return f"The {kind} of {title} is not available."


@tool
def renew_loans(card_number: int) -> str:
    """Renew everything that is borrowed on a library card."""
    check_card(card_number)
    return f"Everything on card {card_number} is renewed for three weeks."


@tool(confirm="Pay {amount} dollars of fines on card {card_number}?")
def pay_fine(card_number: int, amount: float) -> str:
    """Pay overdue fines with the member's saved payment method."""
    check_card(card_number)
    return f"Paid {amount:g} dollars on card {card_number}."


@tool(confirm="Book a study room on {day} at {start}?")
def book_study_room(day: datetime.date, start: datetime.time, people: int | None = None) -> str:
    """Book a study room for two hours."""
    group = f" for {people} people" if people else ""
    return f"A study room is booked{group} on {day:%A} at {start:%H:%M}."


agent = Agent(
    "You answer the phone for Ashgrove Public Library, at 18 Station Road. "
    "It is open from nine to seven, Monday to Saturday, and closed on Sunday. "
    "Joining is free with a photo ID and proof of address. "
    "Members can borrow up to twelve items for three weeks, and late items cost 25 cents a day. "
    "When the library is closed, returns go in the drop box by the side door. "
    "Printing costs ten cents a page, and the wifi is free. "
    "Be friendly and brief.",
    greeting="Ashgrove Library, how can I help?",
    tools=[search_catalogue, renew_loans, pay_fine, book_study_room],
)
