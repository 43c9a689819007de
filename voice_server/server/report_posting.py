"""Posts calls' reports to `call_webhook`, and shows how many messages wait for each webhook."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress

from voice_server.errors import StoreError
from voice_server.settings import Settings
from voice_server.store.outbox import Outbox
from voice_server.store.reports import Reports
from voice_server.tasks.delivery import Webhook
from voice_server.tasks.posting import Poster
from voice_server.telemetry.metrics import Metrics

log = logging.getLogger("voice_server")
COUNT_SECONDS, REMIND_SECONDS = 2, 300


async def post_reports(reports: Reports, settings: Settings, written: asyncio.Event) -> None:
    """Post reports until cancelled, if there is a webhook. `written` is set when there is a new one."""
    if url := settings.call_webhook:
        await Poster(reports, Webhook("call_webhook", url, settings.webhook_secret), written).run()


async def watch_backlogs(outboxes: Mapping[str, Outbox], metrics: Metrics) -> None:
    """Keep each webhook's backlog in the metrics, by its setting, and log it while messages are overdue."""
    logged_at: dict[str, float] = {}
    while outboxes:
        for setting, outbox in outboxes.items():
            with suppress(StoreError):  # the database logs it
                waiting, overdue = await outbox.count()
                metrics.webhook_backlogs[setting], now = waiting, asyncio.get_running_loop().time()
                if overdue and (setting not in logged_at or now - logged_at[setting] >= REMIND_SECONDS):
                    logged_at[setting] = now
                    log.warning("The %s is behind. Its backlog is %d.", setting, waiting)
                elif not overdue and logged_at.pop(setting, None) is not None:
                    log.info("The %s has no backlog any more.", setting)
        await asyncio.sleep(COUNT_SECONDS)
