"""A clinic's appointment line. docs/tutorial.md builds it step by step."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from platformdirs import user_data_path

from voice_server import Agent, CallError, CallInfo, EndedCall, ToolContext, ToolError, TurnContext, tool
from voice_server.details import ask_date, ask_datetime, ask_name, ask_phone, ask_yes_no, say_moment

DATABASE = Path(
    os.environ.get("CLINIC_DATABASE") or user_data_path("voice-server", ensure_exists=True) / "clinic.db"
)
FRONT_DESK = os.environ.get("CLINIC_FRONT_DESK", "100")
HOURS = range(9, 17)
EMERGENCIES = ("chest pain", "can't breathe", "cannot breathe", "unconscious", "overdose", "bleeding badly")
TABLES = """
CREATE TABLE IF NOT EXISTS patients (phone TEXT PRIMARY KEY, name TEXT, born TEXT);
CREATE TABLE IF NOT EXISTS appointments (starts TEXT UNIQUE, phone TEXT REFERENCES patients);
"""
T = TypeVar("T")


@dataclass
class Visit:
    number: str | None = None  # that the call came from
    patient: str | None = None  # their number, once they have shown who they are
    action: str = "none"


Context = ToolContext[Visit]


@contextmanager
def database() -> Iterator[sqlite3.Connection]:
    DATABASE.touch(0o600)
    with closing(sqlite3.connect(DATABASE)) as db, db:
        db.executescript(TABLES)
        yield db


def one(query: str, *values: object) -> Any:
    with database() as db:
        return next((row[0] for row in db.execute(query, values).fetchall()), None)


def needed(detail: T | None) -> T:
    if detail is None:
        raise ToolError("Sorry, I couldn't get that, so nothing has changed. You can ask me for a person.")
    return detail


async def identify(ctx: Context) -> str:
    """A number can be forged, so a patient also gives their date of birth."""
    if ctx.state.patient:
        return ctx.state.patient
    phone = ctx.state.number or needed(await ask_phone(ctx))
    if born := one("SELECT born FROM patients WHERE phone = ?", phone):
        again = "That doesn't match. Please type your date of birth: month, day and year."
        for question in ("What is your date of birth?", again, again):
            if str(needed(await ask_date(ctx, question, past=True, secret=True, confirm=False))) == born:
                if phone == ctx.state.number:
                    ctx.call.vouch_for_caller()  # so they may hear what an earlier call left untold
                break
        else:
            raise ToolError("Sorry, that doesn't match our records. You can ask me for a person.")
    else:
        name = needed(await ask_name(ctx, "You are new to us. What is your full name?"))
        birthday = needed(await ask_date(ctx, "What is your date of birth?", past=True))
        one("INSERT INTO patients VALUES (?, ?, ?)", phone, name, str(birthday))
    ctx.state.patient = phone
    return phone


async def next_appointment(ctx: Context) -> str:
    query = "SELECT min(starts) FROM appointments WHERE phone = ? AND starts > ?"
    if not (starts := one(query, await identify(ctx), f"{ctx.now:%Y-%m-%d %H:%M}")):
        raise ToolError("You have no appointment with us.")
    return str(starts)


async def reserve(ctx: Context, statement: str, key: str, said: str = "") -> str:
    """The table's UNIQUE, and not a look beforehand, keeps two callers out of one slot."""
    question = "Which day and time would you like?"
    for _ in range(4):
        when, said = needed(await ask_datetime(ctx, question, hours=HOURS, said=said)), ""
        question = "We see patients on weekdays from nine to five, every half hour. Which day and time?"
        if when.weekday() < 5 and when.hour in HOURS and when.minute in (0, 30):
            try:
                one(statement, f"{when:%Y-%m-%d %H:%M}", key)
                return say_moment(when)
            except sqlite3.IntegrityError:
                question = "That time is taken. Which other day and time?"
    raise ToolError("Sorry, we didn't find a time. You can ask me for a person.")


@tool(final=True)
async def book_appointment(ctx: Context) -> str:
    """Book a new appointment to see a doctor."""
    when = await reserve(ctx, "INSERT INTO appointments VALUES (?, ?)", await identify(ctx), ctx.request)
    ctx.state.action = "booked"
    return f"You are booked for {when}."


@tool(final=True)
async def move_appointment(ctx: Context) -> str:
    """Move, change or reschedule my appointment to another time."""
    when = await reserve(
        ctx, "UPDATE appointments SET starts = ? WHERE starts = ?", await next_appointment(ctx)
    )
    ctx.state.action = "moved"
    return f"Your appointment is now on {when}."


@tool(final=True)
async def cancel_appointment(ctx: Context) -> str:
    """Cancel my appointment."""
    starts = await next_appointment(ctx)
    if not await ask_yes_no(
        ctx, f"Shall I cancel your appointment on {say_moment(datetime.fromisoformat(starts))}?"
    ):
        return "Your appointment stays as it is."
    one("DELETE FROM appointments WHERE starts = ? AND phone = ?", starts, ctx.state.patient)
    ctx.state.action = "cancelled"
    return "Your appointment is cancelled."


@tool(final=True, read_only=True)
async def find_appointment(ctx: Context) -> str:
    """Tell me when my appointment is."""
    return f"Your appointment is on {say_moment(datetime.fromisoformat(await next_appointment(ctx)))}."


@tool(final=True)
async def talk_to_a_person(ctx: Context) -> str:
    """Speak to a person, a human or the receptionist."""
    name = one("SELECT name FROM patients WHERE phone = ?", ctx.state.patient) or "A caller"
    try:
        await ctx.call.put_through(
            FRONT_DESK, f"{name} said: {ctx.request}", announcement="I'll try the front desk."
        )
    except CallError:
        return "Sorry, I can't reach the front desk from this line."
    return "Nobody is free just now. Can I help with anything else?"  # heard only if nobody took the call


async def on_turn(text: str, ctx: TurnContext[Visit]) -> str | None:
    if any(sign in text.lower() for sign in EMERGENCIES):
        return "That may be an emergency. Please hang up and call 9 1 1 now."
    return None


async def on_end(call: EndedCall[Visit]) -> dict[str, object]:
    return {"action": call.state.action, "identified": bool(call.state.patient)}


RECEPTION = Agent(
    "You answer the phone for Riverside Clinic. Answer in one short sentence, and give no medical advice.",
    greeting="Riverside Clinic, how can I help?",
    tools=[book_appointment, move_appointment, cancel_appointment, find_appointment, talk_to_a_person],
    documents=Path(__file__).with_name("handbook"),
    timezone="America/New_York",
    vocabulary={"appointment": None, "Okonkwo": "oh-konk-woh"},
    state=Visit,
    on_turn=on_turn,
    on_end=on_end,
)


def agent(call: CallInfo) -> Agent:
    """The greeting has no name in it: that would tell anyone who forges a number whose patient it is."""
    return replace(RECEPTION, state=partial(Visit, call.from_number))
