"""Writes each call's report, has it posted to the webhook, and applies retention."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from voice_server.call.managed import ManagedCall
from voice_server.call.small import fast_model_for
from voice_server.engines.usage import metering
from voice_server.errors import StoreError
from voice_server.journal import events
from voice_server.journal.accounts import outcome_of, total_usage, transcript_of
from voice_server.journal.masking import CallCards
from voice_server.journal.reading import read_journal
from voice_server.server.backend import Backend
from voice_server.server.report_posting import post_reports
from voice_server.server.summary import quoted_summary, tasks_in, with_ended_tasks, written_summary
from voice_server.store.files import delete_marked
from voice_server.store.forgetting import SWEEP_SECONDS, expire
from voice_server.store.reports import Report, Reports

log = logging.getLogger("voice_server")
TIDY_SECONDS = 300
WITH_WORDS = ("summary", "tasks", "metadata", "fields")


class ReportWriter:
    """Writes reports, and runs the background jobs that post them, update them and delete old data."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._settings = backend, backend.settings
        self._reports = Reports(backend.database, backend.project, backend.settings)
        self._written = asyncio.Event()
        posting = post_reports(self._reports, self._settings, self._written)
        self._jobs = [asyncio.create_task(job) for job in (posting, self._follow_up(), self._tidy())]

    async def report_on(self, call: ManagedCall) -> None:
        """Store the report of an ended call, with card numbers masked."""
        journal, model = call.journal.events, call.active.engines.chat_model
        started = self._backend.database.now() - call.journal.now()
        report = _report(call.id, call.info.caller, started, journal)
        report |= {
            "agent": call.first_agent.name,
            "metadata": dict(call.info.metadata),
            "fields": call.fields,
        }
        if self._settings.call_webhook and fast_model_for(model).can_summarise and _caller_spoke(journal):
            try:
                with metering() as used:
                    report["summary"] = await written_summary(journal, model) or report["summary"]
            except Exception as error:
                log.warning("The summary quotes the call, since the model failed: %s", error)
            report["usage"] = total_usage([*journal, *used])
        cards = await asyncio.to_thread(CallCards, journal)
        cards.learn([report[name] for name in WITH_WORDS])
        await self._save(report | {name: cards.mask(report[name]) for name in WITH_WORDS})

    async def aclose(self) -> None:
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)
        with suppress(StoreError):
            await self._reports.note_ended_tasks(with_ended_tasks)

    async def _save(self, report: Report) -> None:
        try:
            await self._reports.save(report, to_post=bool(self._settings.call_webhook))
            await self._reports.note_ended_tasks(with_ended_tasks)
            self._written.set()
        except StoreError as error:
            log.warning("The call's report was not stored. %s", error)

    async def _follow_up(self) -> None:
        """Update reports whose last task has ended, and delete the files that are marked for deletion.

        It polls, because another process may have ended the task or marked the files.
        """
        while True:
            with suppress(StoreError, OSError):  # calls report a store that fails
                if await self._reports.note_ended_tasks(with_ended_tasks):
                    self._written.set()
                await delete_marked(self._backend.database, self._settings.data_dir)
            await asyncio.sleep(SWEEP_SECONDS)

    async def _tidy(self) -> None:
        """Report on calls that their process abandoned, and delete what is older than `retention_days`."""
        backend, days = self._backend, self._settings.retention_days
        while True:
            with suppress(StoreError, OSError):
                await backend.database.run(backend.files.list_recordings)
                for call_id, caller, started in await self._reports.abandoned():
                    lines = await backend.archive.journal(call_id) or []
                    journal, _ = await asyncio.to_thread(read_journal, lines)
                    await self._save(_report(call_id, caller, started, journal))
                if days:
                    await expire(backend.database, self._settings.data_dir, days * 86400, backend.project)
            await asyncio.sleep(TIDY_SECONDS)


def _caller_spoke(journal: Sequence[events.Event]) -> bool:
    return any(line["role"] == "user" for line in transcript_of(journal))


def _report(call_id: str, caller: str | None, started: float, journal: Sequence[events.Event]) -> Report:
    opening: Mapping[str, Any] = vars(journal[0]) if journal else {}
    return {
        "id": call_id,
        "agent": "",
        "caller": caller,
        **{name: opening.get(name) for name in ("transport", "from_number", "to_number", "outbound")},
        "started": datetime.fromtimestamp(started, UTC).isoformat(timespec="seconds"),
        "seconds": round(journal[-1].at, 1) if journal else 0.0,
        "outcome": outcome_of(journal),
        "summary": quoted_summary(journal),
        "tasks": tasks_in(journal),
        "usage": total_usage(journal),
        "metadata": {},
        "fields": {},
    }
