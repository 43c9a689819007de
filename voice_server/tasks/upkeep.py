"""Opens a task manager with its background jobs: the heartbeat, and posting results that nobody heard."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from voice_server.engines.senses import Senses
from voice_server.errors import StoreError
from voice_server.settings import Settings
from voice_server.store.files import Files
from voice_server.store.leases import HEARTBEAT_SECONDS
from voice_server.store.ledger import Ledger
from voice_server.store.records import TaskRecord
from voice_server.store.results import Results
from voice_server.tasks.delivery import Webhook
from voice_server.tasks.manager import FindAgent, ReasonerOf, TaskManager
from voice_server.tasks.posting import Poster
from voice_server.tools.threads import ToolThreads

log = logging.getLogger("voice_server")


@asynccontextmanager
async def open_task_manager(
    find_agent: FindAgent,
    reasoner_of: ReasonerOf,
    settings: Settings,
    ledger: Ledger,
    files: Files,
    threads: ToolThreads,
    senses: Senses,
    *,
    adopts: bool = True,
) -> AsyncIterator[TaskManager]:
    """Run a task manager for the length of the block.

    With `adopts`, it takes over the tasks and timers of this project's dead processes.
    """
    task_manager = TaskManager(find_agent, reasoner_of, settings, ledger, files, threads, senses)
    with suppress(StoreError):  # the database logs it
        await ledger.lease.renew()
    try:
        task_manager.spawn(_send_heartbeats(ledger))
        if adopts:
            task_manager.spawn(_adopt(task_manager))
        if adopts and settings.result_webhook:
            task_manager.spawn(_post_results(task_manager, settings.result_webhook))
        yield task_manager
    finally:
        await task_manager.aclose()
        threads.close()
        with suppress(StoreError):
            await ledger.lease.release()


async def _send_heartbeats(ledger: Ledger) -> None:
    pause = HEARTBEAT_SECONDS
    while True:
        await asyncio.sleep(pause)
        try:
            await ledger.lease.renew()
            pause = HEARTBEAT_SECONDS
        except StoreError:  # others begin to count as soon as the store works again
            pause = HEARTBEAT_SECONDS / 4


async def _adopt(task_manager: TaskManager) -> None:
    while True:
        with suppress(StoreError):  # the database logs it
            async for record in task_manager.ledger.adopt():
                try:
                    if isinstance(record, TaskRecord):
                        task_manager.take_up(record)
                    else:
                        task_manager.timers.watch(record)
                except Exception as error:
                    log.error("What is stored as %s cannot be taken up: %r", record.id, error)
        await asyncio.sleep(HEARTBEAT_SECONDS / 2)


async def _post_results(task_manager: TaskManager, url: str) -> None:
    settings = task_manager.settings
    results = Results(task_manager.ledger, settings.result_lifetime, task_manager.holds)
    await Poster(results, Webhook("result_webhook", url, settings.webhook_secret)).run()
