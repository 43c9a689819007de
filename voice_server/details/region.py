"""Finds the country whose way of writing numbers and dates a caller most likely has."""

import re
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any, cast

import phonenumbers

from voice_server.tasks.context import Context
from voice_server.tools.call_control import CallError
from voice_server.tools.context import ToolContext

DEFAULT_REGION = "US"
NUMBER = re.compile(r"(?i)(?:sips?:|tel:)?(\+?[0-9 ().-]+)(?:[@;].*)?")
LONGEST_AMBIGUOUS = 10  # digits with no plus; more of them usually begin with a country's code


def region_of(ctx: ToolContext[Any]) -> str:
    """Return the country of the caller's number, else of the agent's number, language or zone, else US."""
    agent = cast(Context, ctx).agent
    region = (agent and (_of_language(agent.language) or _of_timezone(agent.timezone))) or DEFAULT_REGION
    with suppress(CallError):  # a task need not have a call
        numbers = ctx.call.to_number, ctx.call.from_number
        # The agent's own comes first, since the caller's may be written as it is dialled from there.
        for number in reversed(numbers) if ctx.call.outbound else numbers:
            region = _of_number(number, region) or region
    return region


def _of_number(written: str | None, home: str) -> str | None:
    """Return a number's country. SIP gives it with a plus, with a bare country code, or as at `home`."""
    if not (found := NUMBER.fullmatch(written or "")):
        return None
    digits = re.sub(r"\D", "", found[1])
    national, international = _valid(digits, home), _valid(f"+{digits}", home)
    if found[1].startswith("+"):
        return _region(international) or _of_country_code(digits)
    if national and (len(digits) <= LONGEST_AMBIGUOUS or digits == _as_dialled(national)):
        return _region(national)
    return _region(international or national)


def _valid(text: str, home: str) -> phonenumbers.PhoneNumber | None:
    with suppress(phonenumbers.NumberParseException):
        if phonenumbers.is_valid_number(number := phonenumbers.parse(text, home)):
            return number
    return None


def _as_dialled(number: phonenumbers.PhoneNumber) -> str:
    return re.sub(r"\D", "", phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL))


def _region(number: phonenumbers.PhoneNumber | None) -> str | None:
    return _supported(phonenumbers.region_code_for_number(number)) if number else None


def _of_country_code(digits: str) -> str | None:
    """Return the country by its code alone, for a number in a range that the library does not know yet."""
    with suppress(phonenumbers.NumberParseException):
        if phonenumbers.is_possible_number(number := phonenumbers.parse(f"+{digits}")):
            return _supported(phonenumbers.region_code_for_country_code(number.country_code or 0))
    return None


def _of_language(tag: str) -> str | None:
    return next(filter(_supported, re.split("[-_]", tag.upper())[1:]), None)


@cache
def _of_timezone(zone: str | None) -> str | None:
    """Return a zone's country, following the link from a former name such as Asia/Calcutta."""
    countries = {row[2]: row[0] for row in _rows("zone.tab")}
    links = {row[2]: row[1] for row in _rows("tzdata.zi") if row[0] == "L"}
    return _supported(countries.get(zone or "") or countries.get(links.get(zone or "", "")))


def _rows(name: str) -> list[list[str]]:
    lines = (files("tzdata") / "zoneinfo" / name).read_text("utf-8").splitlines()
    return [line.split() for line in lines if line and not line.startswith("#")]


def _supported(region: str | None) -> str | None:
    return region if region in phonenumbers.SUPPORTED_REGIONS else None
