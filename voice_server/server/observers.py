"""Follows each call from outside its audio path, for the store, metrics, log, recording and trace."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from functools import partial
from pathlib import PurePath
from typing import Any

from sqlalchemy import Connection

from voice_server.call.managed import ManagedCall
from voice_server.journal.pacing import PacedThread
from voice_server.profiler.profile import profile_of
from voice_server.settings import Settings
from voice_server.store.archive import Archive
from voice_server.store.files import Files
from voice_server.store.recordings import Recordings, recording_path
from voice_server.telemetry.logs import log_events
from voice_server.telemetry.metrics import Metrics
from voice_server.telemetry.traces import Traces

log = logging.getLogger("voice_server")


class Observers:
    """The consumers of every call's journal and audio."""

    def __init__(self, settings: Settings, agent_name: str) -> None:
        self.metrics, self._settings = Metrics(of_workers=settings.workers > 1), settings
        self._recordings, self._thread = Recordings(), PacedThread("traces")
        endpoint = settings.otel_endpoint
        self._traces = Traces(endpoint, PurePath(agent_name).stem) if endpoint else None

    async def follow(self, call: ManagedCall, archive: Archive, files: Files) -> None:
        """Run the observers until the call has ended and all is written. One that fails stops no other."""
        settings, journal = self._settings, call.journal

        def list_recording(connection: Connection) -> None:
            if settings.record:
                files.list_recordings(connection, [call.id])

        jobs = {
            "store": archive.keep(
                call.id, call.info.caller, journal, call.send, maker=call.maker, on_entered=list_recording
            ),
            "metrics": self.metrics.follow(journal),
            "log": log_events(journal, transcripts=settings.log_transcripts),
        }
        if settings.record:
            path = recording_path(settings.data_dir, call.id)
            report = partial(call.dispatcher.report, "recording")
            jobs["recording"] = self._recordings.record(path, call.line.bus, journal, report)
        if self._traces:
            jobs["trace"] = _trace(self._traces, call, self._thread)
        await asyncio.gather(*(_reported(call, name, job) for name, job in jobs.items()))

    async def aclose(self) -> None:
        await self._recordings.aclose()
        if self._traces:
            await asyncio.to_thread(self._traces.close)


async def _trace(traces: Traces, call: ManagedCall, thread: PacedThread) -> None:
    started = time.time() - call.journal.now()
    await call.journal.wait_for_end()
    await thread.run(
        lambda: traces.export(profile_of(call.id, call.journal.events), started, call.active.settings)
    )


async def _reported(call: ManagedCall, name: str, job: Coroutine[Any, Any, None]) -> None:
    try:
        await job
    except Exception as error:
        call.dispatcher.report(name, error)
