"""The parent process. It starts the workers, starts again any that dies, and passes signals on."""

import asyncio
import json
import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from voice_server.errors import VoiceServerError
from voice_server.jobs import within
from voice_server.server.tags import new_tag
from voice_server.settings import Settings
from voice_server.telemetry.metrics import SHARED_FOLDER
from voice_server.workers.assignment import DRAIN, HANG_UP, HURRY, Assignment, share_of

log = logging.getLogger("voice_server")
PROGRAM = "voice_server.cli.worker"
LONGEST_PAUSE_SECONDS = 30  # between tries to start a worker again
GIVE_UP_AT_SECONDS = 7  # of that pause, which is the third failed try, if no worker is left


class Supervisor:
    """Keeps `settings.workers` processes serving one listening socket."""

    def __init__(self, agent_file: Path | None, settings: Settings, listener: socket.socket) -> None:
        self._agent_file, self._settings, self._listener = agent_file, settings, listener
        self._running: dict[asyncio.subprocess.Process, asyncio.StreamWriter] = {}
        self._unready = {new_tag() for _ in range(settings.workers)}  # that have never been ready
        self._orders, self._stopping = b"", asyncio.Event()
        self._failure: str | None = None
        self._serving = 0

    async def run(self, once_ready: Callable[[str], None]) -> None:
        """Return when the workers have been stopped. Raise if one fails at first or none can start."""
        loop, tags = asyncio.get_running_loop(), sorted(self._unready)
        loop.add_signal_handler(signal.SIGTERM, lambda: self._order(HURRY if self._orders else DRAIN))
        loop.add_signal_handler(signal.SIGINT, self._interrupt)
        with TemporaryDirectory(prefix="voice-server-") as name:
            folder, port = Path(name), self._listener.fileno()
            async with asyncio.TaskGroup() as group:
                for index, tag in enumerate(tags):
                    settings = share_of(self._settings, index)
                    assignment = Assignment(self._agent_file, settings, tag, tags, folder, port, sys.path)
                    group.create_task(self._keep_running(assignment, once_ready))
        if self._failure:
            raise VoiceServerError(self._failure)

    def _order(self, order: bytes) -> None:
        self._orders += order
        self._stopping.set()
        for writer in self._running.values():
            writer.write(order)

    def _interrupt(self) -> None:
        """Hang up at the first Ctrl-C, and kill the workers at the second."""
        for process in self._running if HANG_UP in self._orders else ():
            with suppress(ProcessLookupError):
                process.kill()
        self._order(HANG_UP)

    async def _keep_running(self, assignment: Assignment, once_ready: Callable[[str], None]) -> None:
        pause = 0.0
        while not self._stopping.is_set():
            answer, status = await self._run_once(assignment, once_ready)
            if self._stopping.is_set():
                return
            cause = answer.get("error") or f"A worker ended with status {status}."
            if assignment.tag in self._unready:
                self._failure = cause
                self._order(HANG_UP)
                return
            pause = 0 if "url" in answer else min(2 * pause + 1, LONGEST_PAUSE_SECONDS)
            if pause >= GIVE_UP_AT_SECONDS and not self._serving:  # the port would take requests, and hang
                self._failure = cause
                self._order(HANG_UP)
                return
            log.warning("A worker has stopped, and another is being started. %s", cause)
            await within(pause, self._stopping.wait())

    async def _run_once(
        self, assignment: Assignment, once_ready: Callable[[str], None]
    ) -> tuple[dict[str, str], int]:
        """Run a worker until it exits, and return its answer and its exit status."""
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=ours)
        with closing(writer):
            with theirs:
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", PROGRAM, str(theirs.fileno())),
                    stdin=subprocess.DEVNULL,
                    pass_fds=(theirs.fileno(), assignment.listener),
                    env=os.environ | {SHARED_FOLDER: str(assignment.folder)},
                    process_group=0,  # so that a terminal's Ctrl-C reaches only this process
                )
            self._running[process], answer = writer, {}
            writer.write(assignment.encode() + self._orders)
            with suppress(ConnectionError):
                answer = json.loads(await reader.readline() or "{}")
            if "url" in answer and assignment.tag in self._unready:
                self._unready.remove(assignment.tag)
                if not self._unready and not self._stopping.is_set():
                    once_ready(answer["url"])
            self._serving += "url" in answer
            status = await process.wait()
            self._serving -= "url" in answer
            del self._running[process]
        return answer, status
