"""Runs one of an application's own FastAPI dependencies, only when a request turns out to need it."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request, WebSocket
from fastapi.dependencies.models import Dependant
from fastapi.dependencies.utils import get_dependant, solve_dependencies
from fastapi.exceptions import RequestValidationError
from fastapi.requests import HTTPConnection

Dependency = Callable[..., Any]


class Guard:
    """Runs an application's dependency on demand, so that a route can accept one credential or another.

    `Depends` cannot do that, since the first dependency to refuse would end the request.
    """

    def __init__(self, dependency: Dependency, status: int, refusal: str) -> None:
        """Wrap `dependency`. If it returns False, the request is refused with `status` and `refusal`."""

        def ask(answer: Annotated[object, Depends(dependency)]) -> None: ...

        @cache
        def dependant_for(*path_names: str) -> Dependant:
            return get_dependant(path="".join(f"/{{{name}}}" for name in path_names), call=ask)

        dependant_for()  # so that a faulty signature shows at the start
        self._dependant_for, self._status, self._refusal = dependant_for, status, refusal

    async def answer(self, connection: HTTPConnection) -> object:
        """Run the dependency for a request and return its result. Whatever it raises is passed on."""
        assert isinstance(connection, Request | WebSocket)
        stack = connection.scope["fastapi_inner_astack"]
        solved = await solve_dependencies(
            request=connection,
            dependant=self._dependant_for(*connection.path_params),
            # What both guards depend on runs once for a request.
            dependency_cache=connection.scope.setdefault("voice_server.dependencies", {}),
            async_exit_stack=stack,
            embed_body_fields=False,
        )
        if solved.background_tasks:
            stack.push_async_callback(solved.background_tasks)
        if solved.errors:
            raise RequestValidationError(solved.errors)
        if solved.values["answer"] is False:
            raise HTTPException(self._status, self._refusal)
        return solved.values["answer"]
