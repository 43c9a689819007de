"""Helpers that a tool awaits to get a detail from the caller, and to have it confirmed.

Each returns None if the caller does not answer, or after `tries` misunderstandings.
"""

from collections.abc import Container
from datetime import date, datetime, time
from typing import Any

from voice_server.details.amounts import CountForm
from voice_server.details.dialogue import collect, yes_or_no
from voice_server.details.forms import CodeForm, EmailForm, NameForm, PhoneForm
from voice_server.details.moments import DAYTIME, MomentForm, say_moment
from voice_server.details.region import region_of
from voice_server.tools.context import ToolContext

__all__ = [
    "ask_code",
    "ask_count",
    "ask_date",
    "ask_datetime",
    "ask_email",
    "ask_name",
    "ask_phone",
    "ask_time",
    "ask_yes_no",
    "say_moment",
]
TRIES = 4


async def ask_name(
    ctx: ToolContext[Any], question: str = "What is your full name?", *, tries: int = TRIES
) -> str | None:
    """Ask for a name, and spell it back."""
    return await collect(ctx, NameForm(), question, tries=tries)


async def ask_phone(
    ctx: ToolContext[Any],
    question: str = "What is your phone number?",
    *,
    region: str | None = None,
    tries: int = TRIES,
) -> str | None:
    """Ask for a phone number, and return it in the form +15550100123.

    `region` is the country of a number that is given without one. By default it is the line's, else the one
    in the agent's language tag or timezone, else "US".
    """
    return await collect(ctx, PhoneForm(region_of(ctx) if region is None else region), question, tries=tries)


async def ask_email(
    ctx: ToolContext[Any], question: str = "What is your email address?", *, tries: int = TRIES
) -> str | None:
    """Ask for an email address, and spell it back."""
    return await collect(ctx, EmailForm(), question, tries=tries)


async def ask_code(
    ctx: ToolContext[Any],
    question: str,
    *,
    length: int | None = None,
    letters: bool = False,
    secret: bool = False,
    confirm: bool = True,
    tries: int = TRIES,
) -> str | None:
    """Ask for a code of digits and, with `letters`, capitals.

    A `secret` is never read back: it is asked for twice instead.
    """
    return await collect(
        ctx, CodeForm(length, letters), question, tries=tries, secret=secret, confirm=confirm
    )


async def ask_count(
    ctx: ToolContext[Any],
    question: str = "How many?",
    *,
    least: int = 1,
    most: int = 99,
    confirm: bool = True,
    tries: int = TRIES,
) -> int | None:
    """Ask how many, until the caller gives a number from `least` to `most`."""
    return await collect(ctx, CountForm(least, most), question, tries=tries, confirm=confirm)


async def ask_date(
    ctx: ToolContext[Any],
    question: str = "On which day?",
    *,
    past: bool = False,
    said: str = "",
    secret: bool = False,
    confirm: bool = True,
    tries: int = TRIES,
) -> date | None:
    """Ask for a date. One in the `past`, such as a birthday, needs its year.

    `said` gives words that may hold the answer already.
    """
    form = MomentForm(ctx.now, wants_time=False, past=past, region=region_of(ctx), secret=secret)
    moment = await collect(ctx, form, question, tries=tries, said=said, secret=secret, confirm=confirm)
    return moment and moment.date()


async def ask_time(
    ctx: ToolContext[Any],
    question: str = "At what time?",
    *,
    hours: Container[int] = DAYTIME,
    said: str = "",
    tries: int = TRIES,
) -> time | None:
    """Ask for a time of day. `hours` settle whether "three" is in the morning or the afternoon."""
    moment = await collect(
        ctx, MomentForm(ctx.now, wants_day=False, hours=hours), question, tries=tries, said=said
    )
    return moment.time() if moment else None


async def ask_datetime(
    ctx: ToolContext[Any],
    question: str = "Which day and time?",
    *,
    hours: Container[int] = DAYTIME,
    said: str = "",
    tries: int = TRIES,
) -> datetime | None:
    """Ask for a day and a time in the future, in the agent's `timezone`."""
    form = MomentForm(ctx.now, hours=hours, region=region_of(ctx))
    return await collect(ctx, form, question, tries=tries, said=said)


async def ask_yes_no(ctx: ToolContext[Any], question: str, *, tries: int = TRIES) -> bool | None:
    """Ask a yes-or-no question. A yes counts only if the whole question was heard."""
    return await yes_or_no(ctx, question, tries)
