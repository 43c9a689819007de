"""Tools that run a model's Python and shell commands, never outside a sandbox."""

import asyncio
import os
import shlex
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from voice_server.builtin.bubblewrap import PYTHON, unavailable
from voice_server.builtin.layers import Layers, existing_folder, layers_for
from voice_server.builtin.shell import START_SECONDS, Shell, StaleFiles
from voice_server.builtin.watchdog import Limits
from voice_server.tools.context import TaskContext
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
    shared: bool = False,
) -> Toolset:
    """Return `run_python` and `run_shell`, which see no network, and only `folder` and a read-only runtime.

    A caller's changes are that caller's alone. With `shared` they are made in `folder`, for everyone.
    """
    limits = Limits(seconds, memory_mb, processes, disk_mb, output_characters)
    return _Sandbox(existing_folder(folder), limits, confirm, shared=shared)


@dataclass
class _Session:
    """The shell of one call, or of one task without a call. `lock` is held while a command runs."""

    shell: Shell | None = None
    caller: str | None = None
    users: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def in_use(self) -> bool:
        return bool(self.users or (self.shell and self.shell.alive))


class _Sandbox:
    """The toolset, which keeps at most `MAX_SHELLS` shells open."""

    def __init__(self, folder: Path, limits: Limits, confirm: str | bool, *, shared: bool) -> None:
        self._folder, self._limits, self._shared = folder, limits, shared
        self._sessions: dict[str, _Session] = {}  # the least recently used first
        self._lock = threading.Lock()
        limited = tool(
            confirm=confirm,
            timeout=2 * (limits.seconds + START_SECONDS),
            max_result=limits.output_characters + NOTE_CHARACTERS,
        )

        @limited
        async def run_python(code: str, ctx: TaskContext) -> str:
            """Run a Python program and return what it prints."""
            command = f"builtin printf %s {shlex.quote(code)} | {PYTHON} -"
            return await self._run(command, ctx) or "It printed nothing. Use print() to see a result."

        @limited
        async def run_shell(command: str, ctx: TaskContext) -> str:
            """Run a bash command in the workspace and return its output."""
            return await self._run(command, ctx) or "Done, with no output."

        self._tools: list[AnyTool] = [run_python, run_shell]

    async def open(self) -> Sequence[AnyTool]:
        return self._tools

    async def aclose(self) -> None:
        await in_thread(self._close)

    def _close(self) -> None:
        with self._lock:
            sessions, self._sessions = self._sessions, {}
        for session in sessions.values():
            if session.shell:
                session.shell.stop("the server's shutdown")

    async def _run(self, command: str, ctx: TaskContext) -> str:
        if "\0" in command:
            raise ToolError("The text holds a NUL character, which cannot be run.")
        layers = await layers_for(ctx, self._folder, shared=self._shared, writes=True)
        job = partial(self._run_exclusively, ctx.call_id or ctx.task_id, ctx.caller, layers, command)
        thread = ThreadPoolExecutor(1, "sandbox")  # long commands would fill the loop's own small pool
        try:
            return await asyncio.get_running_loop().run_in_executor(thread, job)
        except OSError as error:  # its text names paths of this machine
            raise unavailable(str(error)) from None
        finally:
            thread.shutdown(wait=False)

    def _run_exclusively(self, owner: str, caller: str | None, layers: Layers, command: str) -> str:
        session = self._claim_session(owner)
        try:
            if not session.lock.acquire(timeout=self._limits.seconds):
                raise ToolError("The shell is still busy with another command.")
            try:
                if session.shell and not (session.caller == caller and session.shell.shows(layers)):
                    session.shell.stop()
                session.caller = caller
                return self._run_in(session, owner, layers, command)
            finally:
                session.lock.release()
        finally:
            with self._lock:
                session.users -= 1

    def _claim_session(self, owner: str) -> _Session:
        """Count one more user of an owner's session. Close an idle shell if too many are open."""
        with self._lock:
            others = [session for key, session in self._sessions.items() if key != owner and session.in_use]
            if len(others) >= MAX_SHELLS:
                if not (idle := next((session.shell for session in others if not session.users), None)):
                    raise ToolError("Too much code is running at the moment. Try again shortly.")
                idle.stop()
            for key in [key for key, session in self._sessions.items() if not session.in_use][:-MAX_OWNERS]:
                del self._sessions[key]
            session = self._sessions[owner] = self._sessions.pop(owner, _Session())
            session.users += 1
            return session

    def _run_in(self, session: _Session, owner: str, layers: Layers, command: str) -> str:
        """Run a command in a session's shell, starting one if need be, and word the result."""
        lines = []
        if session.shell and not session.shell.alive:
            cause = f" after {session.shell.stopped_by}" if session.shell.stopped_by else ""
            lines.append(f"[The shell was restarted{cause}: its folder, variables and /tmp were reset.]")
        if not session.shell or not session.shell.alive:
            session.shell = Shell(layers, self._limits)
        shell = session.shell
        if self._sessions.get(owner) is not session:  # closed while it started
            shell.stop("the server's shutdown")
        try:
            output, status = shell.run(command)
        except StaleFiles:  # a new shell holds nothing
            return self._run_in(session, owner, layers, command)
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
