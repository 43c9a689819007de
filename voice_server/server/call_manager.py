"""Admits, runs and ends the live calls of one server."""

import asyncio
import logging
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from voice_server.agent import Agent
from voice_server.call.call import Call
from voice_server.call.inputs import HangUp
from voice_server.call.managed import ManagedCall
from voice_server.call.pipeline import pipeline_named
from voice_server.call_info import CallInfo
from voice_server.errors import BadRequest, Unavailable, VoiceServerError
from voice_server.journal.events import CALLER_HUNG_UP, SERVER_STOPPED
from voice_server.server.backend import Backend
from voice_server.server.call_limit import CallLimit
from voice_server.server.free_memory import FreeMemory
from voice_server.server.observers import Observers
from voice_server.server.pending_offers import PendingOffers
from voice_server.server.placement import refuse_if_held_elsewhere
from voice_server.server.presence import Presence
from voice_server.server.reports import ReportWriter
from voice_server.server.status import OtherWorkers, Status
from voice_server.settings import Settings
from voice_server.telemetry.logs import current_call

log = logging.getLogger("voice_server")
# The metadata of a call to a person, which is part of another call and is not stored by itself.
SIDE_CALL: dict[str, Any] = {}
# Where set, it collects the calls that a request starts, each as a task that ends with it.
calls_begun: ContextVar[list[asyncio.Task[None]] | None] = ContextVar("calls_begun", default=None)
DRAIN_POLL_SECONDS = 0.1


class CallManager:
    """Holds a server's live calls, enforces their limit, and drains them at shutdown."""

    def __init__(
        self, settings: Settings, observers: Observers, tag: str = "", others: OtherWorkers | None = None
    ) -> None:
        self.settings, self.observers, self.tag, self.others = settings, observers, tag, others
        self.draining, self.hurried = False, asyncio.Event()
        self.backend: Backend | None = None  # once all is warm
        self.offers = PendingOffers(lambda: self._limit.calls, self._refusal)
        self._calls: dict[str, ManagedCall] = {}
        self._free_memory = FreeMemory()
        self._tasks: set[asyncio.Task[None]] = set()

    def open(self, backend: Backend, reports: ReportWriter, limit: CallLimit) -> None:
        self.backend, self._reports, self._limit = backend, reports, limit
        self.presence = Presence(backend, self)
        self._watching = asyncio.create_task(self.presence.run())
        reports.start(self.presence, self.observers.metrics)

    def status(self) -> Status:
        """Return the status of this process."""
        limit = self._limit.calls if self.backend and not self.draining else 0
        degraded = self.backend.degraded() if self.backend else []
        return Status(self.live_ids(), limit, degraded, len(self.offers))

    async def server_status(self) -> Status:
        """Return the status of this process together with any other workers."""
        if not self.others:
            return self.status()
        others = await self.others.statuses()
        parts = [self.status(), *others.values()]
        total = Status.total(parts)
        are_all_up = len(others) == len(self.others.tags) and all(part.limit for part in parts)
        return total if are_all_up or self.draining else replace(total, degraded=[*total.degraded, "worker"])

    def live(self, call_id: str) -> ManagedCall | None:
        call = self._calls.get(call_id)
        return call if call and not call.ended else None

    def held(self, call_id: str) -> ManagedCall | None:
        """Return a call that is live, or has ended and is still being reported on."""
        return self._calls.get(call_id)

    def live_ids(self) -> list[str]:
        return [call.id for call in self._live_calls()]

    def unreported_ids(self) -> list[str]:
        return [*self._calls, *self._reports.unwritten]

    def hang_up(self, call_id: str) -> bool:
        if call := self._calls.get(call_id):
            call.send(HangUp(CALLER_HUNG_UP))
        return call is not None

    def ready(self) -> Backend:
        """Return the backend, or raise `Unavailable` while the models are loading."""
        if not self.backend:
            raise Unavailable("The models are still loading.")
        return self.backend

    def accepting(self) -> Backend:
        """Return the backend, or raise `Unavailable` while the server is loading or draining."""
        if self.draining:
            raise Unavailable("The server is shutting down.")
        return self.ready()

    def check_room(self, info: CallInfo | None = None) -> None:
        """Raise `Unavailable` unless another call can be taken.

        While the server drains, a live call can still be put through to a person.
        """
        is_transfer = info is not None and info.metadata is SIDE_CALL
        self.ready() if is_transfer else self.accepting()
        if refusal := self._refusal(is_transfer=is_transfer):
            raise Unavailable(refusal)

    async def agent_for(self, info: CallInfo) -> Agent:
        if self.others:
            await refuse_if_held_elsewhere(info.caller, self.accepting().ledger, self.others)
        self.check_room()
        return await self.ready().agent_for(info)

    @contextmanager
    def admit(self, agent: Agent, info: CallInfo, *, pipeline: str | None = None) -> Iterator[ManagedCall]:
        """Take a slot and yield a new call, which starts when the block ends. An error frees the slot."""
        backend = self.ready()
        try:
            pipeline_named(pipeline or self.settings.pipeline, self.settings)
        except VoiceServerError as error:
            if error.__cause__:  # its text is a plug-in's, and not for the client
                raise
            raise BadRequest(str(error)) from None
        self.check_room(info)
        call = ManagedCall(agent, backend, info, pipeline)
        self._calls[call.id] = call
        try:
            yield call
        except BaseException:
            del self._calls[call.id]
            call.send(HangUp("The call did not start."))  # which frees its parts
            raise
        running = self.attach(call, self._run_call(call, backend))
        if (begun := calls_begun.get()) is not None:
            begun.append(running)

    def attach(self, call: Call, connection: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run a call's connection as a task, and hang up if it raises."""

        async def run() -> None:
            current_call.set(call.id)
            try:
                await connection
            except Exception:
                log.exception("The call lost its connection.")
                call.send(HangUp("The connection failed."))

        self._tasks.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._tasks.discard)
        return task

    async def drain(self, seconds: float) -> None:
        """Stop taking calls, and return when none is left.

        A call that outlasts `seconds` is told why, and ended.
        """
        self.draining = True
        log.info("Draining: %d live calls may go on for %g s.", len(self._live_calls()), seconds)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._until_empty(), seconds)
        for call in self._live_calls():
            call.leave_for_shutdown()
        await self._until_empty()

    async def close(self) -> None:
        """Hang up every call. Unless `hurried`, wait for running actions, so that none is left half done."""
        backend, self.backend = self.backend, None
        for call in self._calls.values():
            call.send(HangUp(SERVER_STOPPED))
        try:
            await asyncio.gather(*self._tasks, return_exceptions=True)
        finally:
            self._watching.cancel()
        if backend and backend.task_manager:
            finishing = asyncio.create_task(backend.task_manager.finish_actions())
            hurried = asyncio.create_task(self.hurried.wait())
            try:
                await asyncio.wait([finishing, hurried], return_when=asyncio.FIRST_COMPLETED)
            finally:
                finishing.cancel()
                hurried.cancel()

    def _refusal(self, more: int = 0, *, is_transfer: bool = False) -> str | None:
        return self._limit.refusal(len(self._live_calls()) - len(self.offers) + more, is_transfer=is_transfer)

    def _live_calls(self) -> list[ManagedCall]:
        return [call for call in self._calls.values() if not call.ended]

    async def _until_empty(self) -> None:
        while self._live_calls():
            await asyncio.sleep(DRAIN_POLL_SECONDS)

    async def _run_call(self, call: ManagedCall, backend: Backend) -> None:
        self._free_memory.note_calls(len(self._calls))
        try:
            if call.info.metadata is SIDE_CALL:
                await call.run()
            else:
                await asyncio.gather(self.observers.follow(call, backend.archive, backend.files), call.run())
                await self._reports.report_on(call)
        finally:
            del self._calls[call.id]
            self._free_memory.note_calls(len(self._calls))
