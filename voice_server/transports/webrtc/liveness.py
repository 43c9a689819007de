"""Replaces aioice's check that the other end is still there, which ignores an answer that takes over 0.5 s.

That would drop every call on a slow line, or on a busy server, after half a minute.
"""

import asyncio
from contextlib import suppress
from weakref import WeakSet

from aioice import ice, stun

from voice_server.jobs import within

CHECK_EVERY_SECONDS, LOST_AFTER_SECONDS = 5.0, 30.0  # as RFC 7675 has them
ANSWER_SECONDS = 5.0
checked = WeakSet[ice.Connection]()  # an application that we are mounted in has its own use for aioice
_their_check = ice.Connection.query_consent


async def _check_until_lost(self: ice.Connection) -> None:
    if self not in checked:
        return await _their_check(self)
    now = asyncio.get_running_loop().time
    answered = now()
    while now() - answered < LOST_AFTER_SECONDS:
        await asyncio.sleep(CHECK_EVERY_SECONDS)
        for pair in list(self._nominated.values()):
            with suppress(stun.TransactionError):
                asking = self._pair_request(pair, self.build_request(pair, nominate=False))
                if await within(ANSWER_SECONDS, asking):
                    answered = now()
    self._query_consent_task = None  # or closing would cancel this
    return await self.close()


ice.Connection.query_consent = _check_until_lost  # type: ignore[method-assign]
