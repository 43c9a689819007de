"""Writes each call's report, has it posted to the webhook, and applies retention."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from voice_server.call.managed import ManagedCall
from voice_server.call.small import fast_model_for
from voice_server.engines.usage import metering
from voice_server.errors import StoreError
from voice_server.journal import events
from voice_server.journal.accounts import outcome_of, total_usage, transcript_of
from voice_server.journal.masking import CallCards
from voice_server.journal.pacing import PacedThread
from voice_server.journal.reading import events_in
from voice_server.server.backend import Backend
from voice_server.server.presence import ROUND_SECONDS, Presence
from voice_server.server.report_posting import post_reports, watch_backlogs
from voice_server.server.summary import (
    Transcript,
    quoted_summary,
    tasks_in,
    with_ended_tasks,
    written_summary,
)
from voice_server.store.faults import DatabaseDamaged
from voice_server.store.files import delete_marked
from voice_server.store.forgetting import SWEEP_SECONDS, expire
from voice_server.store.journal_pages import stored_lines
from voice_server.store.outbox import Outbox
from voice_server.store.presence import Unreported
from voice_server.store.reports import Report, Reports
from voice_server.store.results import Results
from voice_server.telemetry.metrics import Metrics

log = logging.getLogger("voice_server")
TIDY_SECONDS, SAVE_SECONDS = 300, 2
WITH_WORDS = ("summary", "tasks", "metadata", "fields")


class ReportWriter:
    """Writes reports, and runs the background jobs that post them, update them and delete old data."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._settings = backend, backend.settings
        self._reports = Reports(backend.database, backend.project, backend.settings)
        self._written, self._thread = asyncio.Event(), PacedThread("reports")
        self._posts = bool(backend.settings.call_webhook)
        self._jobs: list[asyncio.Task[None]] = []
        self.unwritten: set[str] = set()  # the ids of the reports that wait for the store

    def start(self, presence: Presence, metrics: Metrics) -> None:
        settings = self._settings
        results = Results(self._backend.ledger, settings.result_lifetime, lambda _: False)
        outboxes: dict[str, Outbox] = {"call_webhook": self._reports, "result_webhook": results}
        in_use = {setting: outbox for setting, outbox in outboxes.items() if getattr(settings, setting)}
        jobs = (
            post_reports(self._reports, settings, self._written),
            watch_backlogs(in_use, metrics),
            _repeat("Updating reports", SWEEP_SECONDS, self._note_ended_tasks),
            _repeat("Deleting files", SWEEP_SECONDS, self._delete_marked),
            _repeat("Reporting on abandoned calls", ROUND_SECONDS, partial(self._recover, presence)),
            _repeat("Retention", TIDY_SECONDS, self._tidy),
        )
        self._jobs = [asyncio.create_task(job) for job in jobs]

    async def report_on(self, call: ManagedCall) -> None:
        """Store the report of an ended call, with card numbers masked. A write that fails is tried again."""
        journal, model = call.journal.events, call.active.engines.chat_model
        started = self._backend.database.now() - call.journal.now()
        report, transcript = await self._thread.run(
            partial(_report, call.id, call.info.caller, started, journal)
        )
        report |= {
            "agent": call.first_agent.name,
            "metadata": dict(call.info.metadata),
            "fields": call.fields,
        }
        used: list[events.Usage] = []
        if self._posts and fast_model_for(model).can_summarise and _caller_spoke(transcript):
            try:
                with metering() as used:
                    written = await written_summary(transcript, report["tasks"], model, self._settings)
                report["summary"] = written or report["summary"]
            except Exception as error:
                log.warning("The summary quotes the call, since the model failed: %s", error)
        await self._save(await self._thread.run(partial(_finished, report, journal, used)))

    async def aclose(self) -> None:
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)
        with suppress(StoreError):
            await self._note_ended_tasks()

    async def _save(self, report: Report) -> None:
        def note_landed(_: object) -> None:
            self.unwritten.discard(report["id"])
            self._written.set()

        self.unwritten.add(report["id"])
        landing = self._reports.save(report, to_post=self._posts)
        landing.add_done_callback(note_landed)
        await asyncio.wait([landing], timeout=SAVE_SECONDS)
        with suppress(StoreError):
            await self._note_ended_tasks()

    async def _note_ended_tasks(self) -> None:
        """Update the reports whose last task has ended, which another process may have done."""
        if await self._reports.note_ended_tasks(with_ended_tasks):
            self._written.set()

    async def _delete_marked(self) -> None:
        await delete_marked(self._backend.database, self._settings.data_dir)

    async def _recover(self, presence: Presence) -> None:
        """Report on the calls that their process abandoned, from what it stored of them."""
        for call in presence.abandoned():
            lines: list[str] = []
            with suppress(DatabaseDamaged):  # the database logs it, and the call still gets a report
                lines = await stored_lines(self._backend.archive, call.id)
            report = await self._thread.run(partial(_recovered, call, lines))
            if await self._reports.save_recovered(report, call.seen, to_post=self._posts):
                log.warning("The call %s is reported from the store, since its server has gone.", call.id)
                self._written.set()

    async def _tidy(self) -> None:
        """Delete what is older than `retention_days`."""
        backend = self._backend
        await backend.files.list_unlisted_recordings()
        if days := self._settings.retention_days:
            await expire(backend.database, self._settings.data_dir, days * 86400, backend.project)


async def _repeat(name: str, seconds: float, job: Callable[[], Awaitable[None]]) -> None:
    """Run a job again and again, with a pause between. Log the first of a run of failures."""
    is_failing = False
    while True:
        try:
            await job()
            is_failing = False
        except Exception as error:
            if not is_failing:
                is_expected = isinstance(error, StoreError | OSError)
                log.warning("%s failed, and will be tried again: %s", name, error, exc_info=not is_expected)
            is_failing = True
        await asyncio.sleep(seconds)


def _caller_spoke(transcript: Transcript) -> bool:
    return any(line["role"] == "user" for line in transcript)


def _report(
    call_id: str, caller: str | None, started: float, journal: Sequence[events.Event]
) -> tuple[Report, Transcript]:
    opening: Mapping[str, Any] = vars(journal[0]) if journal else {}
    transcript, tasks = transcript_of(journal), tasks_in(journal)
    return {
        "id": call_id,
        "agent": "",
        "caller": caller,
        **{name: opening.get(name) for name in ("transport", "from_number", "to_number", "outbound")},
        "started": datetime.fromtimestamp(started, UTC).isoformat(timespec="seconds"),
        "seconds": round(journal[-1].at, 1) if journal else 0.0,
        "outcome": outcome_of(journal),
        "summary": quoted_summary(transcript, tasks),
        "tasks": tasks,
        "usage": total_usage(journal),
        "metadata": {},
        "fields": {},
    }, transcript


def _finished(report: Report, journal: Sequence[events.Event], used: Sequence[events.Usage]) -> Report:
    """Return the report with what its summary has `used`, and without card numbers."""
    cards = CallCards(journal)
    cards.learn([report[name] for name in WITH_WORDS])
    usage = {"usage": total_usage([*journal, *used])} if used else {}
    return report | usage | {name: cards.mask(report[name]) for name in WITH_WORDS}


def _recovered(call: Unreported, lines: Iterable[str]) -> Report:
    return _report(call.id, call.caller, call.started, [*events_in(lines)])[0]
