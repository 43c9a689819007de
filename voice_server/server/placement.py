"""Sends a caller's new call to the worker that holds their tasks, results and timers."""

import asyncio
from contextlib import suppress
from contextvars import ContextVar

from fastapi import HTTPException

from voice_server.errors import StoreError
from voice_server.server.status import OtherWorkers
from voice_server.server.tags import TAG_LENGTH
from voice_server.store.ledger import Ledger

MISDIRECTED, HOLDER_HEADER = 421, "Voice-Server-Holder"
STORE_SECONDS = 1.0
# False once a worker has passed the request over. It is then neither counted nor sent on again.
is_first_attempt: ContextVar[bool] = ContextVar("is_first_attempt", default=True)


async def refuse_if_held_elsewhere(caller: str | None, ledger: Ledger, others: OtherWorkers) -> None:
    """Raise a 421 that names the other worker that has work of this caller's, if one has.

    The worker that accepted the connection acts on it, so the client never sees it.
    """
    if caller and is_first_attempt.get():
        with suppress(StoreError, TimeoutError):
            holder = await asyncio.wait_for(ledger.holder_for(caller), STORE_SECONDS)
            if holder and (tag := holder[:TAG_LENGTH]) in others.tags:
                raise HTTPException(MISDIRECTED, "Another worker serves this caller.", {HOLDER_HEADER: tag})
