"""Tells whether a call that this process does not hold is live on another, and stops it or a task there.

Each server keeps changing `seen` in the rows of its calls. Clocks jump, and a store may be locked or away for
every server at once, so the age of that mark says nothing. A server is taken for dead only when the mark has
stood still through many rounds in which this one was able to write.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from voice_server.errors import StoreError, Unavailable
from voice_server.jobs import within
from voice_server.server.backend import Backend
from voice_server.store.presence import PresenceStore, Unreported

ROUND_SECONDS, POLL_SECONDS = 0.5, 0.2
SILENT_ROUNDS = 16  # then the routes take a call for ended
# A report cannot be taken back once it is posted, so it waits for a server that has only lost the store.
ABANDONED_ROUNDS = 360
GRACE_ROUNDS = 24  # after the store has failed, for the other servers to connect again
ANSWER_SECONDS = 15
Condition = Callable[[], Awaitable[bool]]


class OwnCalls(Protocol):
    """The calls of this process."""

    def live_ids(self) -> list[str]: ...

    def unreported_ids(self) -> list[str]:
        """Return those that are live, and those whose report is not in the store yet."""

    def hang_up(self, call_id: str) -> bool:
        """End a call for its caller, and return False if it is not held here."""


@dataclass
class _Sighting:
    call: Unreported
    has_changed: bool = False
    was_old: bool = False  # by the clock, when it was first seen: as after a crash of long ago
    silent_rounds: int = 0

    @property
    def is_silent(self) -> bool:
        return self.silent_rounds >= SILENT_ROUNDS


class Presence:
    """One server's view of the others on its store. `run` keeps it up to date."""

    def __init__(self, backend: Backend, own: OwnCalls) -> None:
        self._backend, self._own = backend, own
        self._store = PresenceStore(backend.database, backend.project)
        self._sightings: dict[str, _Sighting] = {}
        self._grace = 0

    async def run(self) -> None:
        while True:
            with suppress(StoreError):  # the database logs it
                await self._obey()
            try:
                await self._watch()
            except StoreError:
                self._grace = GRACE_ROUNDS
            await asyncio.sleep(ROUND_SECONDS)

    def abandoned(self) -> list[Unreported]:
        """Return the calls whose server died before it could report on them."""
        return [
            each.call
            for each in self._sightings.values()
            if each.call.agent in self._backend.project.workable
            and (each.silent_rounds >= ABANDONED_ROUNDS or (each.was_old and each.is_silent))
        ]

    def seems_live(self, call_id: str) -> bool:
        """Return whether another server held a live call at the last round."""
        each = self._sightings.get(call_id)
        return bool(each and each.has_changed and not each.is_silent and each.call.ended is None)

    async def is_elsewhere(self, call_id: str) -> bool:
        """Return whether a call is live on another server, once the store shows that or the opposite."""
        if not (first := await self._unended(call_id)):
            return False
        latest: Unreported | None = first

        async def is_known() -> bool:
            nonlocal latest
            latest = await self._unended(call_id)
            return not latest or latest.seen != first.seen

        await _until(is_known, "The store does not show yet whether the call is live.")
        return latest is not None

    async def hang_up(self, call_id: str) -> None:
        """Return when a call that is not held here has ended, having asked its server to end it."""

        async def has_ended() -> bool:
            return not await self._unended(call_id)

        await self._stop(call_id, has_ended, "The call's server has been asked to hang up, and has not yet.")

    async def cancel_task(self, task_id: str) -> None:
        """Cancel a task, whichever server holds it, or if none does."""
        ledger = self._backend.ledger

        async def has_stopped() -> bool:
            return not (task := await ledger.task(task_id)) or task.status != "working"

        async def is_not_at_work() -> bool:
            return await has_stopped() or await self._store.is_stranded(task_id)

        self._cancel_here(task_id)
        await ledger.saved(task_id)
        await self._stop(
            task_id, is_not_at_work, "The task is to be cancelled, and is not yet stored as that."
        )
        if not await has_stopped():
            await self._store.ask_to_stop(task_id)  # its server may only seem dead
            await self._store.cancel_stranded(task_id)

    async def _stop(self, subject_id: str, has_stopped: Condition, otherwise: str) -> None:
        if not await has_stopped():
            await self._store.ask_to_stop(subject_id)
            await _until(has_stopped, otherwise)
            if subject_id not in self._sightings or not self._sightings[subject_id].is_silent:
                self._store.withdraw_request(subject_id)  # a server that only seems dead may still read it

    async def _unended(self, call_id: str) -> Unreported | None:
        """Read a call that may be live on another server."""
        tag = self._backend.tag  # a worker has the tag of the one that it replaces
        is_own = (tag and call_id.startswith(tag)) or call_id in self._own.unreported_ids()
        if is_own or not call_id.isalnum():
            return None
        call, sighting = await self._store.unended(call_id), self._sightings.get(call_id)
        return None if sighting and sighting.is_silent and sighting.call == call else call

    async def _obey(self) -> None:
        for subject_id in await self._store.asked_to_stop():
            if not self._own.hang_up(subject_id):
                self._cancel_here(subject_id)

    def _cancel_here(self, task_id: str) -> None:
        if self._backend.task_manager:
            self._backend.task_manager.cancel(task_id)

    async def _watch(self) -> None:
        held = self._own.unreported_ids()
        has_written = bool(held) and await self._store.mark(held, self._own.live_ids())
        unreported, own = await self._store.unreported(), {*held, *self._own.unreported_ids()}
        self._sightings = {call.id: self._sighting_of(call) for call in unreported if call.id not in own}
        waiting = [each for each in self._sightings.values() if each.silent_rounds < ABANDONED_ROUNDS]
        if waiting and not has_written:
            await self._store.probe()
        self._grace = max(self._grace - 1, 0)
        for each in waiting:
            each.silent_rounds += not self._grace

    def _sighting_of(self, call: Unreported) -> _Sighting:
        if not (last := self._sightings.get(call.id)):
            age = self._backend.database.now() - call.seen
            return _Sighting(call, was_old=age > ABANDONED_ROUNDS * ROUND_SECONDS)
        return last if last.call == call else _Sighting(call, has_changed=True)


async def _until(condition: Condition, otherwise: str) -> None:
    async def poll() -> None:
        while not await condition():
            await asyncio.sleep(POLL_SECONDS)

    if not await within(ANSWER_SECONDS, poll()):
        raise Unavailable(otherwise)
