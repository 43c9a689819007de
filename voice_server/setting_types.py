"""The types of settings' values: how each may be typed, and what is refused."""

import base64
import ipaddress
import json
import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, SecretStr
from pydantic_settings import NoDecode

from voice_server.engine_spec import CHOICE, split_choice

EMBEDDED = "embedded"


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _split_words(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _parse_json(value: object) -> object:
    return json.loads(value) if isinstance(value, str) else value


def _exact_url(value: str) -> str:
    parts = urlsplit(value.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be an address that starts with http:// or https://")
    return parts.geturl()


def _http_url(value: str) -> str:
    """Check a base address. It loses its final slash, so that a path can be appended."""
    return _exact_url(value).rstrip("/")


def _audio_model_url(value: str) -> str:
    parts = urlsplit(value.strip())
    if (
        parts.scheme not in ("http", "https", "ws", "wss", "moshi", "moshis")
        or not parts.hostname
        or parts.port == 0
    ):
        raise ValueError("must be an address that starts with http://, https:// or moshi://")
    return parts.geturl().rstrip("/")


def _stun_url(value: str) -> str:
    if not value.startswith("stun:") or value.startswith("stun:/"):
        raise ValueError("must look like stun:HOST:PORT")
    return value


def _turn_url(value: str) -> str:
    if not re.fullmatch(r"turns?:[\w.-]+(:[0-9]{1,5})?(\?transport=(udp|tcp))?", value, re.ASCII):
        raise ValueError("must look like turn:HOST:PORT or turns:HOST:PORT?transport=tcp")
    return value


def _port_range(value: object) -> object:
    if isinstance(value, str) and (found := re.fullmatch(r"\s*([0-9]+)(?:\s*[-–:]\s*([0-9]+))?\s*", value)):
        value = int(found[1]), int(found[2] or found[1])
    match value:
        case [int(first), int(last)] if 1 <= first <= last <= 65535:
            return value
    raise ValueError("must look like 40000-40199")


def _fallback(value: str) -> str:
    if _lower(value) == EMBEDDED:
        return EMBEDDED
    if CHOICE.fullmatch(value):
        return "/".join(filter(None, split_choice(value)))
    try:
        return _http_url(value)
    except ValueError as error:
        raise ValueError(f"{error}, ENGINE/MODEL, or the word {EMBEDDED}") from None


def _header_value(value: SecretStr) -> SecretStr:
    """Check that a key can go in a header. It is stripped, since one from a file often ends in a newline."""
    if not re.fullmatch(r"[!-~]+", key := value.get_secret_value().strip()):
        raise ValueError("must be ASCII letters, digits and punctuation, with no spaces")
    return SecretStr(key)


def _split_commas(value: object) -> object:
    """Split a string at commas, and not at spaces, which people write inside phone numbers."""
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _sip_account(value: str) -> str:
    account = re.sub(r"(?i)^sip:", "", value.strip())
    if not re.fullmatch(r"[\w.+-]+@[\w.-]+(:[0-9]{1,5})?", account, re.ASCII):
        raise ValueError("must look like USER@HOST or USER@HOST:PORT")
    return account


def _signing_key(value: SecretStr) -> SecretStr:
    if (key := value.get_secret_value()).startswith("whsec_") and not base64.b64decode(key[6:] + "=="):
        raise ValueError("must have a key in base64 after whsec_")
    return value


ANY_CASE = BeforeValidator(_lower)
Name = Annotated[str, ANY_CASE]
NameOrNone = Annotated[Name | None, AfterValidator(lambda name: None if name == "none" else name)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
ExactUrl = Annotated[str, AfterValidator(_exact_url)]
Address = Annotated[str, AfterValidator(lambda value: str(ipaddress.ip_address(value.strip())))]
Network = Annotated[str, AfterValidator(lambda value: str(ipaddress.ip_network(value, strict=False)))]
Fallback = Annotated[str, AfterValidator(_fallback)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
Networks = Annotated[list[Network], NoDecode, BeforeValidator(_split_words)]
PortsOrNone = Annotated[Annotated[tuple[int, int], BeforeValidator(_port_range)] | None, NoDecode]
TurnUrls = Annotated[list[Annotated[str, AfterValidator(_turn_url)]], NoDecode, BeforeValidator(_split_words)]
StunUrl = Annotated[str, AfterValidator(_stun_url)]
HttpUrls = Annotated[list[HttpUrl], NoDecode, BeforeValidator(_split_words)]
HeaderKey = Annotated[SecretStr, AfterValidator(_header_value)]
SigningKey = Annotated[SecretStr, AfterValidator(_signing_key)]
CommaSeparated = Annotated[list[str], NoDecode, BeforeValidator(_split_commas)]
Words = Annotated[list[str], NoDecode, BeforeValidator(_split_words)]
SipAccount = Annotated[str, AfterValidator(_sip_account)]
AudioModelUrl = Annotated[str, AfterValidator(_audio_model_url)]
JsonOptions = Annotated[dict[str, dict[str, Any]], NoDecode, BeforeValidator(_parse_json)]
