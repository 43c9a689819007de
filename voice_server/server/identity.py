"""Identifies who a request comes from, and derives the marks that show who placed a call."""

import hashlib
import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import cache
from typing import Any
from uuid import UUID

from fastapi.requests import HTTPConnection

from voice_server.call_info import CallInfo
from voice_server.server.requests import CALLER_HEADER, RESUME_HEADER, caller_of, key_in
from voice_server.store.records import lasting_metadata

log = logging.getLogger("voice_server")


@dataclass(frozen=True)
class Identity:
    """The caller id and metadata that authentication has established for a request."""

    caller: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    by_browser: bool = True  # with no `caller`, the browser's own key gives one

    def info(self, connection: HTTPConnection, transport: str, to_number: str | None) -> CallInfo:
        caller = self.caller or (caller_of(connection) if self.by_browser else None)
        headers, query = dict(connection.headers), dict(connection.query_params)
        return CallInfo(transport, None, to_number, False, caller, dict(self.metadata), headers, query)

    def makers(self, connection: HTTPConnection) -> list[str]:
        """Return the owner marks that this request can show. A call that it places gets the first.

        Callers with no id are told apart only by a secret that their client has chosen.
        """
        if self.caller:
            return [mark("caller", self.caller, lasting_metadata(self.metadata))]
        keys = {header: key_in(connection, header) for header in (RESUME_HEADER, CALLER_HEADER)}
        return [mark(header, key) for header, key in keys.items() if key]


def mark(*parts: object) -> str:
    """Return a hash of `parts`, which is stored with a call to recognise whoever placed it."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def identity_from(given: object) -> Identity:
    """Return the identity for what an application's `authenticate` has returned."""
    metadata: dict[str, Any] = {}
    if isinstance(given, Mapping):
        others = {name: value for name, value in given.items() if name != "caller"}
        given, metadata = given.get("caller"), json.loads(json.dumps(others, default=str))
    if given is None or given is True:
        return Identity(None, metadata)
    if not (caller := _id_in(given)):
        _warn_of_no_id(type(given).__name__)
    # The application knows who it is, so two people who share a browser must not become one caller.
    return Identity(caller, metadata, by_browser=False)


def _id_in(value: object) -> str | None:
    """Return the value as a caller id, or None if it is not one.

    An id can be rebuilt from its text. A user object cannot, and two different users may print alike.
    """
    value = value.value if isinstance(value, Enum) else value
    if isinstance(value, bool):
        return None
    if isinstance(value, str | int | UUID):
        return str(value) or None
    with suppress(Exception):  # it is the application's class, and may raise anything
        kind: Any = type(value)
        if value == (text := str(value)) or kind(text) == value:
            return text or None
    return None


@cache
def _warn_of_no_id(kind: str) -> None:
    log.warning(
        "authenticate gave a %s that is no id, so those callers are not known from call to call. "
        "Return the user's id, such as str(user.id).",
        kind,
    )
