"""The requests by which workers ask one another for their status, and keep one count of offers."""

import asyncio
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import httpx2
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from voice_server.server.relay import Relay
from voice_server.server.service import Service
from voice_server.server.status import Status
from voice_server.workers.assignment import Assignment

ANSWER_SECONDS = 2


class Others:
    """A worker's view of the other workers, each of which listens on a Unix socket."""

    def __init__(self, assignment: Assignment) -> None:
        self.relay = Relay()
        self.addresses = {tag: str(assignment.folder / tag) for tag in assignment.tags}
        self.tags = [tag for tag in assignment.tags if tag != assignment.tag]
        self._counter = assignment.tags[0]  # of offers

    async def statuses(self) -> dict[str, Status]:
        answers = await asyncio.gather(*(self._ask(tag, "/status") for tag in self.tags))
        return {tag: Status(**answer) for tag, answer in zip(self.tags, answers, strict=True) if answer}

    async def spend_offer(self, address: str) -> bool | None:
        return await self._ask(self._counter, "/offers", address) if self._counter in self.tags else None

    async def _ask(self, tag: str, path: str, body: str = "") -> Any:
        """Return a worker's answer, or None if it gives none in time."""
        with suppress(httpx2.HTTPError):
            client = self.relay.client_for(self.addresses[tag])
            answer = await client.post(f"http://worker{path}", content=body, timeout=ANSWER_SECONDS)
            return answer.raise_for_status().json()
        return None


def answers_of(service: Service) -> Starlette:
    """Return the application that answers `Others`."""

    async def status(request: Request) -> Response:
        return JSONResponse(asdict(service.call_manager.status()))

    async def spend_offer(request: Request) -> Response:
        return JSONResponse(service.auth.throttle.spend((await request.body()).decode()))

    routes = {"/status": status, "/offers": spend_offer}
    return Starlette(routes=[Route(path, answer, methods=["POST"]) for path, answer in routes.items()])
