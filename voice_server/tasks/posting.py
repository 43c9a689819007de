"""Posts an outbox to a webhook. Each message has a back-off of its own, so that none holds up another."""

import asyncio
import logging
import random
from contextlib import suppress

from voice_server.errors import StoreError
from voice_server.jobs import within
from voice_server.store.outbox import Outbox, Post, Room
from voice_server.tasks.delivery import Refusal, Webhook

log = logging.getLogger("voice_server")
LOOK_SECONDS = 1.0  # between looks for messages that have become due
LONGEST_PAUSE_SECONDS = 3600
# New messages come no faster than calls end. A backlog could overwhelm a receiver that has just come back.
ROOM = Room(new=256, backlog=8)


class Poster:
    """Keeps posting the messages of one outbox.

    Args:
        wake: Set it when there is a new message, which otherwise waits for the next look.
    """

    def __init__(self, outbox: Outbox, webhook: Webhook, wake: asyncio.Event | None = None) -> None:
        self._outbox, self._webhook, self._wake = outbox, webhook, wake or asyncio.Event()
        self._sending: dict[asyncio.Task[Refusal | None], Post] = {}
        self._settling: dict[asyncio.Future[None], Post] = {}  # their outcomes wait for the store
        self._is_gone = False

    async def run(self) -> None:
        """Post until cancelled, or until the receiver says that it is gone. Then close the webhook."""
        try:
            while self._sending or not self._is_gone:
                await self._start_due()
                await within(LOOK_SECONDS, self._wake.wait())
                self._wake.clear()
                for job in [job for job in self._sending if job.done()]:
                    post = self._sending.pop(job)
                    self._settling[write := self._settle(post, job.result())] = post
                    write.add_done_callback(self._settling.pop)
        finally:
            await self._stop()

    async def _start_due(self) -> None:
        if self._is_gone or len(self._settling) > sum(ROOM):
            return
        new = sum(post.is_new for post in self._sending.values())
        room = Room(ROOM.new - new, ROOM.backlog - (len(self._sending) - new))
        # A lease ends too soon if the clock jumps, or if the store cannot take the outcome.
        busy = [post.id for post in (*self._sending.values(), *self._settling.values())]
        with suppress(StoreError):  # the database logs it
            for post in await self._outbox.take_due(room, busy):
                self._sending[job := asyncio.create_task(self._webhook.send(post.message))] = post
                job.add_done_callback(lambda _: self._wake.set())

    def _settle(self, post: Post, refusal: Refusal | None) -> asyncio.Future[None]:
        """Log what came of a try, and queue it for the store."""
        setting, tries = self._webhook.setting, post.tries + 1
        if refusal is None:
            return self._outbox.close(post, accepted=True)
        if refusal.is_gone:
            self._is_gone = True
            log.error(
                "The %s answered 410 (gone), so it gets nothing more until the server is restarted. "
                "%s is given up, and stays stored.",
                *(setting, post.id),
            )
            return self._outbox.close(post, accepted=False)
        if self._outbox.most_tries and tries >= self._outbox.most_tries:
            log.error(
                "The %s did not take %s in %d tries, so it is given up, and stays stored: %s.",
                *(setting, post.id, tries, refusal.cause),
            )
            return self._outbox.close(post, accepted=False)
        if tries == 1:
            log.warning(
                "The %s did not take %s, which will be tried again: %s.", setting, post.id, refusal.cause
            )
        # The jitter spreads out messages that failed together.
        pause = min(2**post.tries, LONGEST_PAUSE_SECONDS) * random.uniform(0.8, 1)
        return self._outbox.put_off(post, max(pause, refusal.retry_after or 0), failed=True)

    async def _stop(self) -> None:
        """Break off the posts under way, and leave them due for the next process."""
        for job, post in self._sending.items():
            if job.cancel() or job.cancelled():
                self._outbox.put_off(post, 0, failed=False)
            else:
                self._settle(post, job.result())
        try:
            await asyncio.gather(*self._sending, return_exceptions=True)
        finally:
            self._webhook.close()
