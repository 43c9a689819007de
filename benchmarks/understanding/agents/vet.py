"""A vet practice: appointments, lab results, and flea and worming treatments."""

import asyncio
import datetime
from typing import Literal

from voice_server import Agent, ToolError, tool

RESULTS = {
    "bella": "Bella's blood test came back normal.",
    "milo": "Milo's urine test shows a mild infection, and the vet will call today.",
    "pepper": "Pepper's results are due on Monday.",
}
APPOINTMENTS = {318: "Bella", 462: "Oscar", 905: "Luna"}


@tool(read_only=True)
async def lab_results(pet_name: str) -> str:
    """Look up a pet's test results from the lab."""
    await asyncio.sleep(4)
    return RESULTS.get(pet_name.lower(), f"The lab has nothing for {pet_name}.")


@tool(confirm="Book {pet_name} in on {day} at {time}?")
def book_appointment(pet_name: str, day: datetime.date, time: datetime.time) -> str:
    """Book an appointment for a pet to see the vet."""
    return f"{pet_name} is booked in on {day:%A} at {time:%H:%M}."


@tool(confirm="Cancel appointment {reference}?")
def cancel_appointment(reference: int) -> str:
    """Cancel an appointment by its reference number."""
    if reference not in APPOINTMENTS:
        raise ToolError(f"There is no appointment {reference}.")
    return f"{APPOINTMENTS[reference]}'s appointment is cancelled."


@tool
def order_treatment(pet_name: str, kind: Literal["flea", "worming"], weight_kg: float | None = None) -> str:
    """Order a pet's flea or worming treatment for collection."""
    dose = f"the dose for {weight_kg:g} kilos" if weight_kg else "the usual dose"
    return f"{pet_name}'s {kind} treatment is ordered, in {dose}, and will be ready tomorrow."


agent = Agent(
    "You are the receptionist at Willow Vets, on Church Lane. "
    "The practice is open every day from eight to six. "
    "We treat cats, dogs and rabbits, but not birds or reptiles. "
    "A consultation costs 45 pounds, and microchipping costs 20 pounds. "
    "Out of hours, emergencies go to the Northside Animal Hospital. "
    "There is free parking behind the building. "
    "Never give medical advice, and keep your answers short.",
    greeting="Willow Vets, how can I help you?",
    tools=[lab_results, book_appointment, cancel_appointment, order_treatment],
)
