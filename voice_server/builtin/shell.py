"""One sandboxed shell that lasts from command to command."""

import math
import os
import re
import secrets
import selectors
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from subprocess import Popen, SubprocessError

from voice_server.builtin import bubblewrap
from voice_server.builtin.layers import Layers
from voice_server.builtin.output import Output
from voice_server.builtin.overlay import Overlay, held_paths, is_stale
from voice_server.builtin.usage import Meter, folder_bytes
from voice_server.builtin.watchdog import MB, OWN_PROCESSES, Limits, Watchdog

IDLE_SECONDS = 600.0
START_SECONDS = 20.0
POLL_SECONDS = 0.02
QUIET_POLL_SECONDS = 0.25
FLOOD_CHARACTERS = 16_000_000
# Commands arrive ended by NUL, so that an open quote cannot swallow the next. The status goes to a copy of
# the output, in case a command redirects it.
SCRIPT = """ulimit -c 0 -e 0 -r 0 -n 256 -d {memory_kb} -f {file_kb} -u {processes} || exit
exec 100<&0 101>&1 </dev/null
while IFS= builtin read -r -d '' -u 100 __command; do for _ in 1; do eval "$__command" 100<&- 101>&-; done
{{ builtin printf '%s%03d' {marker} $? >&101; }} 2>/dev/null; done"""
LEAVE_FOLDER = "__here=$PWD __before=${OLDPWD-}; builtin cd /"
RETURN_TO_FOLDER = 'builtin cd -- "$__here" || :; OLDPWD=$__before'


class StaleFiles(Exception):
    """The shell has stopped without running the command, which would have seen a file that is replaced."""


class Shell:
    """A bash process in a sandbox, which is stopped when it passes a limit.

    Its methods block, and are for one user at a time. Only `stop` may be called meanwhile.
    """

    def __init__(self, layers: Layers, limits: Limits) -> None:
        self._layers = layers
        self.stopped_by: str | None = None
        self._limits = limits
        self._marker = secrets.token_hex(16)
        self._ended, self._renewed, self._io = threading.Event(), threading.Condition(), threading.Lock()
        self._used = time.monotonic()
        disk = folder_bytes(layers.written, math.inf)
        self.full = disk > limits.disk_mb * MB
        self._overlay = Overlay(layers) if layers.own else None
        started: Future[tuple[Popen[bytes], int | None]] = Future()
        self._supervisor = threading.Thread(
            target=self._supervise, args=(started,), name="shell", daemon=True
        )
        self._supervisor.start()
        self._process, init = started.result()
        output, deadline = Output(500), time.monotonic() + START_SECONDS
        if self._exchange("", output, lambda: time.monotonic() > deadline) is None or init is None:
            self.stop("a failed start")
            raise bubblewrap.unavailable(str(output) or "it did not start")
        self._init = init
        self._watchdog = Watchdog(Meter(init, layers.written), limits, disk)
        for check in (self._watchdog.check_processes, self._watchdog.check_disk):  # a scan can be slow
            threading.Thread(target=self._watch, args=(check,), name="watchdog", daemon=True).start()

    @property
    def alive(self) -> bool:
        return not self._ended.is_set()

    def shows(self, layers: Layers) -> bool:
        """Return whether this shell's workspace is still made of these layers."""
        return layers == self._layers and (not self._overlay or self._overlay.in_place)

    def run(self, command: str) -> tuple[str, int | None]:
        """Run a command, and return its output and its exit status, if it got to one.

        Raise `StaleFiles` if the shell holds a file that has been replaced.
        """
        output = Output(self._limits.output_characters)
        with self._renewed:
            self._watchdog.renew()
            self._renewed.notify_all()
        status = self._exchange(command, output, self._overdue) if self._refreshed(output) else None
        if status is not None:
            self._enforce(self._watchdog.check_processes)
            self._enforce(self._watchdog.check_disk)
        elif output.characters > FLOOD_CHARACTERS:
            self.stop(f"the limit of {FLOOD_CHARACTERS} characters of output")
        elif self._watchdog.overdue:
            self.stop(self._watchdog.time_limit)
        else:
            self.stop()
            status = None if self.stopped_by else self._process.returncode
        return str(output), status

    def stop(self, reason: str | None = None) -> None:
        """Kill the sandbox, and wait for it to end. `reason` is kept in `stopped_by`."""
        if self.alive:
            self.stopped_by = reason
            self._ended.set()
        self._supervisor.join(5)

    def _overdue(self) -> bool:
        return self._watchdog.overdue

    def _refreshed(self, output: Output) -> bool:
        """Show what the author and the file tools have changed. Return False if the shell does not answer."""
        if not self._overlay:
            return True
        if self._exchange(LEAVE_FOLDER, output, self._overdue) is None:
            return False
        held = held_paths(self._init)  # also before, as a job may end meanwhile
        try:
            self._overlay.refresh(self._process.pid)
        except (OSError, SubprocessError) as error:
            self.stop()
            raise bubblewrap.unavailable(f"{error} {getattr(error, 'stderr', '')}") from None
        if any(is_stale(path, self._init, self._layers) for path in held | held_paths(self._init)):
            self.stop("a change to a file or folder that it held open")
            raise StaleFiles
        return self._exchange(RETURN_TO_FOLDER, output, self._overdue) is not None

    def _supervise(self, started: Future[tuple[Popen[bytes], int | None]]) -> None:
        """Own the sandbox's process, on a thread of its own: it dies with the thread that started it."""
        try:
            self._run_until_ended(started)
        finally:
            if self._overlay:
                self._overlay.remove()

    def _run_until_ended(self, started: Future[tuple[Popen[bytes], int | None]]) -> None:
        script = SCRIPT.format(
            memory_kb=self._limits.memory_mb * 1024,
            file_kb=0 if self.full else self._limits.disk_mb * 1024,
            processes=self._limits.processes + OWN_PROCESSES + 8,  # the watchdog gives the better message
            marker=self._marker,
        )
        try:
            process, init = bubblewrap.start(
                self._layers, self._overlay, self._limits.disk_mb * MB, ["bash", "-c", script]
            )
        except Exception as error:
            started.set_exception(bubblewrap.unavailable(str(error)) if isinstance(error, OSError) else error)
            return
        started.set_result((process, init))
        while not self._ended.wait(min(IDLE_SECONDS, 10)):
            if not self._io.locked() and time.monotonic() - self._used > IDLE_SECONDS:
                self._ended.set()
        if init and process.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(init, signal.SIGKILL)  # bubblewrap then exits only once every process inside is gone
        with suppress(Exception):
            process.wait(3)
        process.kill()
        with self._io, process:  # closes the pipes
            pass

    def _watch(self, check: Callable[[], str | None]) -> None:
        pause = POLL_SECONDS
        while not self._ended.wait(pause):
            began = time.thread_time()
            self._enforce(check)
            # Measuring a large workspace must not take a core from the calls.
            pause = max(POLL_SECONDS, 4 * (time.thread_time() - began))
            with self._renewed:
                self._renewed.wait_for(lambda: not self._watchdog.overdue, QUIET_POLL_SECONDS + 10 * pause)

    def _enforce(self, check: Callable[[], str | None]) -> None:
        try:
            if limit := check():
                self.stop(limit)
        except OSError:  # it has just exited, or cannot be measured: either way it must not run on
            self.stop()

    def _exchange(self, command: str, output: Output, overdue: Callable[[], bool]) -> int | None:
        """Send a command and collect its output. Return its status, or None if it did not finish."""
        unsent, marker, held = command.encode(errors="replace") + b"\0", self._marker.encode(), b""
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin and stdout
        with self._io, selectors.DefaultSelector() as selector:
            if not self.alive:
                return None
            os.set_blocking(stdin.fileno(), False)
            selector.register(stdout, selectors.EVENT_READ)
            while not overdue() and output.characters <= FLOOD_CHARACTERS:
                self._used = time.monotonic()
                with suppress(BrokenPipeError):
                    unsent = unsent[stdin.write(unsent) or 0 :] if unsent else b""
                if not selector.select(POLL_SECONDS):
                    continue
                if not (data := stdout.read(65536)):
                    break
                held += data
                if end := re.search(marker + rb"(\d{3})", held):
                    output.add(held[: end.start()])
                    return int(end[1])
                output.add(held[: -len(marker) - 3])  # the marker may arrive in two pieces
                held = held[-len(marker) - 3 :]
            output.add(held)
            return None
