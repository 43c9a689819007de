"""Tools that run a model's Python and shell commands, never outside a sandbox."""

import os
import shlex
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from voice_server.builtin.bubblewrap import PYTHON
from voice_server.builtin.folder import existing_folder
from voice_server.builtin.shell import START_SECONDS, Shell
from voice_server.builtin.watchdog import Limits
from voice_server.tools.context import ToolContext
from voice_server.tools.threads import in_thread
from voice_server.tools.tool import AnyTool, ToolError, Toolset, tool

MAX_SHELLS = 8
MAX_OWNERS = 256  # a closed shell is remembered, to tell its owner
NOTE_CHARACTERS = 600
FULL = (
    "[The workspace is over its disk limit, or has an unreadable or very deep folder. "
    "Nothing can be written until that is removed.]"
)


def sandbox(
    folder: str | os.PathLike[str],
    *,
    seconds: float = 30,
    memory_mb: int = 512,
    processes: int = 64,
    disk_mb: int = 256,
    output_characters: int = 4000,
    confirm: str | bool = False,
) -> Toolset:
    """`run_python` and `run_shell`, with no network and no files but `folder` and a read-only runtime."""
    limits = Limits(seconds, memory_mb, processes, disk_mb, output_characters)
    return _Sandbox(existing_folder(folder), limits, confirm)


@dataclass
class _Seat:
    shell: Shell | None = None
    users: int = 0
    turn: threading.Lock = field(default_factory=threading.Lock)

    @property
    def taken(self) -> bool:
        return bool(self.users or (self.shell and self.shell.alive))


class _Sandbox:
    def __init__(self, folder: Path, limits: Limits, confirm: str | bool) -> None:
        self._folder, self._limits = folder, limits
        self._seats: dict[str, _Seat] = {}  # the least recently used first
        self._lock = threading.Lock()
        limited = tool(
            confirm=confirm,
            timeout=2 * (limits.seconds + START_SECONDS),
            max_result=limits.output_characters + NOTE_CHARACTERS,
        )

        @limited
        def run_python(code: str, ctx: ToolContext) -> str:
            """Run a Python program and return what it prints."""
            command = f"builtin printf %s {shlex.quote(code)} | {PYTHON} -"
            return self._run(command, ctx) or "It printed nothing. Use print() to see a result."

        @limited
        def run_shell(command: str, ctx: ToolContext) -> str:
            """Run a bash command in the workspace and return its output."""
            return self._run(command, ctx) or "Done, with no output."

        self._tools: list[AnyTool] = [run_python, run_shell]

    async def open(self) -> Sequence[AnyTool]:
        return self._tools

    async def aclose(self) -> None:
        await in_thread(self._close)

    def _close(self) -> None:
        with self._lock:
            seats, self._seats = self._seats, {}
        for seat in seats.values():
            if seat.shell:
                seat.shell.stop("the server's shutdown")

    def _run(self, command: str, ctx: ToolContext) -> str:
        if "\0" in command:
            raise ToolError("The text holds a NUL character, which cannot be run.")
        owner = ctx.call_id or ctx.task_id
        seat = self._seat(owner)
        try:
            if not seat.turn.acquire(timeout=self._limits.seconds):
                raise ToolError("The shell is still busy with another command.")
            try:
                return self._run_at(seat, owner, command)
            finally:
                seat.turn.release()
        finally:
            with self._lock:
                seat.users -= 1

    def _seat(self, owner: str) -> _Seat:
        with self._lock:
            others = [seat for key, seat in self._seats.items() if key != owner and seat.taken]
            if len(others) >= MAX_SHELLS:
                if not (idle := next((seat.shell for seat in others if not seat.users), None)):
                    raise ToolError("Too much code is running at the moment. Try again shortly.")
                idle.stop()
            for key in [key for key, seat in self._seats.items() if not seat.taken][:-MAX_OWNERS]:
                del self._seats[key]
            seat = self._seats[owner] = self._seats.pop(owner, _Seat())
            seat.users += 1
            return seat

    def _run_at(self, seat: _Seat, owner: str, command: str) -> str:
        lines = []
        if seat.shell and not seat.shell.alive:
            cause = f" after {seat.shell.stopped_by}" if seat.shell.stopped_by else ""
            lines.append(f"[The shell was restarted{cause}: its folder, variables and /tmp were reset.]")
        if not seat.shell or not seat.shell.alive:
            seat.shell = Shell(self._folder, self._limits)
        shell = seat.shell
        if self._seats.get(owner) is not seat:  # closed while it started
            shell.stop("the server's shutdown")
        output, status = shell.run(command)
        lines.append(output)
        if shell.stopped_by:
            lines.append(f"[Stopped by {shell.stopped_by}.]")
        elif status != 0:
            lines.append(f"[Exit status {status}.]")
        failed = bool(shell.stopped_by) or status != 0
        if shell.full:
            shell.stop()  # it can never write, so the next command gets one that measures anew
            lines.insert(0, FULL)
        text = "\n".join(filter(None, lines))
        if failed:
            raise ToolError(text)
        return text
