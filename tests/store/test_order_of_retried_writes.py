import asyncio

from scenarios import virtual

from voice_server.errors import StoreError
from voice_server.store.backlog import Backlog


@virtual
async def test_the_newest_state_lands_last_although_an_older_one_has_failed():
    landed, failures = [], [StoreError("The disk is full.")]

    async def attempt(state):
        await asyncio.sleep(0.1)
        if failures:
            raise failures.pop()
        landed.append(state)

    backlog = Backlog(lambda state: asyncio.ensure_future(attempt(state)), 10**6)
    backlog.add("task", "state", "working", 0, None)
    backlog.add("task", "state", "cancelled", 0, None)
    await asyncio.sleep(0.2)
    await backlog.add("task", "state", "finished", 0, None)
    await backlog.flush()
    assert landed[-1] == "finished"
