"""Normalises phone numbers, derives caller ids from them, and checks which may be dialled."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from voice_server.call_info import CallInfo
from voice_server.tools.call_control import CallError

NUMBER = re.compile(r"\+?[0-9*#]{1,20}")
SHORTEST_NATIONAL = 8  # digits; fewer are an extension
SIP_ADDRESS = re.compile(r"sip:[\w.+*-]{1,64}@([a-z0-9.-]{1,253})(?::([0-9]{1,5}))?", re.ASCII)
# Carriers spell a withheld number in words, or in those words' digits on a keypad.
WITHHELD = re.compile(
    r"(?i)(sip:)?\+?(anonymous|unavailable|restricted|blocked|unknown|private"
    r"|266696687|86282452253|7378742833|2562533|8656696|0+)(@.*)?"
)


def phone_caller(number: str | None) -> str | None:
    """Return the opaque caller id for a phone number, or None if there is no number."""
    return f"phone:{hashlib.sha256(number.encode()).hexdigest()[:32]}" if number else None


def ids_of_number(written: str) -> list[str]:
    """Return every caller id that a number or sip: address may be stored under.

    There are several because trunks write the same number in several ways.
    """
    import phonenumbers  # slow to import

    if written[:4].lower() == "sip:":
        forms = [written, _plain(written), plain_number(written[4:].partition("@")[0])]
        forms = forms if NUMBER.fullmatch(forms[-1]) else forms[:-1]
    elif NUMBER.fullmatch(number := plain_number(written)):
        forms, digits = [number], number.removeprefix("+").removeprefix("00")
        readings = [(f"+{digits}", "")]
        if digits == number and len(number) >= SHORTEST_NATIONAL:
            readings += [(number, region) for region in phonenumbers.SUPPORTED_REGIONS]
        for text, region in readings:
            with suppress(phonenumbers.NumberParseException):
                parsed = phonenumbers.parse(text, region or None)
                national = phonenumbers.format_number(parsed, phonenumbers.PhoneNumberFormat.NATIONAL)
                whole = f"{parsed.country_code}{phonenumbers.national_significant_number(parsed)}"
                if plain_number(national) == number if region else phonenumbers.is_possible_number(parsed):
                    forms += [f"+{whole}", whole, f"00{whole}", plain_number(national)]
        forms += [digits] * number.startswith("+")
    else:
        forms = []
    return [each for each in map(phone_caller, dict.fromkeys(forms)) if each]


def phone_info(
    transport: str, from_number: str | None, to_number: str | None, *, outbound: bool = False, **more: Any
) -> CallInfo:
    """Return the `CallInfo` of a phone call. Its caller is the other party, whichever side dialled."""
    caller = phone_caller(to_number if outbound else from_number)
    return CallInfo(transport, from_number, to_number, outbound, caller, **more)


def shown_number(given: str | None) -> str | None:
    """Return the number as the carrier gave it, or None if it is withheld."""
    return None if not given or WITHHELD.fullmatch(given) else given[:200]


def plain_number(written: str) -> str:
    """Remove a `tel:` prefix, spaces and punctuation from a number."""
    return re.sub(r"(?i)^tel:|[\s().\-\u2010-\u2015]", "", written.strip())


def allowed_destination(written: object, patterns: Sequence[str]) -> str:
    """Return the destination in its plain form, or raise `CallError` if it is malformed or not allowed.

    The whole string is checked, because it goes into SIP headers and TwiML.
    """
    if not isinstance(written, str):
        raise CallError(f"A destination must be a string, not {type(written).__name__}.")
    destination = _plain(written)
    address = SIP_ADDRESS.fullmatch(destination)
    if not (NUMBER.fullmatch(destination) or (address and int(address[2] or 0) < 2**16)):
        raise CallError(f"{written[:80]!r} is neither a phone number nor an address like sip:name@host.")
    kind = "sip:" if address else ""
    # So that "*" lets in any number, and no address.
    patterns = [each for each in map(_plain, patterns) if each.startswith("sip:") == bool(kind)]
    if not any(fnmatchcase(destination, pattern) for pattern in patterns):
        raise CallError(f"{destination} is not among the allowed_destinations.")
    return destination


def _plain(written: str) -> str:
    if (text := written.strip())[:4].lower() != "sip:":
        return plain_number(text)
    user, at, host = text[4:].partition("@")
    return f"sip:{user}{at}{host.lower()}"
