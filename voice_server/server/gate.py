"""Who gets in, and what is known of them."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, HTTPException
from fastapi.requests import HTTPConnection

from voice_server.call_info import CallInfo
from voice_server.server.requests import caller_of, require_local

Dependency = Callable[..., Any]


def _anyone() -> None:
    return


def _nobody() -> None:
    raise HTTPException(403, "This route is off. It needs mount(..., operator=...).")


@dataclass(frozen=True)
class Gate:
    """FastAPI dependencies, for each kind of route."""

    callers: Dependency = _anyone
    operators: Dependency = require_local  # those who see all calls, and can place one
    services: Dependency = _anyone  # tasks and metrics

    @classmethod
    def of_an_application(cls, authenticate: Dependency | None, operator: Dependency | None) -> "Gate":
        return cls(authenticate or _anyone, operator or _nobody, operator or _nobody)

    def for_callers(self) -> Any:
        async def keep(
            connection: HTTPConnection, identity: Annotated[object, Depends(self.callers)]
        ) -> None:
            if identity is False:
                raise HTTPException(401, "Not signed in.")
            connection.state.voice_identity = identity

        return Depends(keep)


def info_of(connection: HTTPConnection, transport: str, to_number: str | None = None) -> CallInfo:
    """The application's own dependency may give the caller's id, or a mapping with that and metadata."""
    identity, metadata = connection.state.voice_identity, {}
    if isinstance(identity, Mapping):
        metadata = json.loads(json.dumps(dict(identity), default=str))
        identity = metadata.pop("caller", None)
    caller = (
        str(identity) if isinstance(identity, str | int) and identity is not True else caller_of(connection)
    )
    headers, query = dict(connection.headers), dict(connection.query_params)
    return CallInfo(transport, None, to_number, False, caller, metadata, headers, query)


def own_path(connection: HTTPConnection) -> str:
    """Without the prefix that the server is mounted under."""
    return str(connection.scope["path"].removeprefix(connection.scope.get("root_path", "")))


def location(connection: HTTPConnection, path: str) -> dict[str, str]:
    return {"Location": f"{connection.scope.get('root_path', '')}{path}"}
