"""Runs llama.cpp in a child process, on a loopback port that only the parent has the key to."""

import asyncio
import json
import os
import secrets
import sys
import tempfile
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from voice_server.errors import EngineError
from voice_server.settings import Settings

from .client import client_for
from .convert import FILE
from .files import advice_on, files_of

if TYPE_CHECKING:
    from openai import AsyncOpenAI


class LlamaProcess:
    """A llama.cpp server for one model, and its client. A `background` one has the lowest priority."""

    client: "AsyncOpenAI"

    def __init__(
        self, role: str, model: str, settings: Settings, threads: int, *, background: bool = False
    ) -> None:
        self._cache, self._mend = settings.cache_dir, advice_on(role, settings)
        self.files = files_of(model, self._cache, self._mend)
        self._options = {"threads": threads, "device": settings.device, "background": background}
        self._resources = AsyncExitStack()
        self._process: asyncio.subprocess.Process | None = None

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.returncode is None

    async def fetch_in_subprocess(self) -> None:
        """Fetch the model in another process, so that converting it holds up no audio."""
        if self.files.is_ready():
            return
        command = (sys.executable, "-P", "-m", f"{__package__}.files", self.files.name, str(self._cache))
        fetching = await asyncio.create_subprocess_exec(*command, self._mend, stdout=asyncio.subprocess.PIPE)
        try:
            message, _ = await fetching.communicate()
        finally:
            await _stop(fetching)
        if not self.files.is_ready():
            raise EngineError(
                message.decode(errors="replace").strip() or f"Could not fetch {self.files.name}."
            )

    async def wait(self) -> None:
        """Wait until the process exits."""
        if self._process:
            await self._process.wait()

    async def start(self, slots: int, context_tokens: int) -> None:
        """Start the server, in place of any earlier one, with `context_tokens` for each slot."""
        await self.aclose()
        key, path = secrets.token_hex(16), self.files.path
        model = str(path / FILE if path.is_dir() else path)
        url = await self._spawn({"model": model, "key": key, "slots": slots, "context": context_tokens})
        self.client = await asyncio.to_thread(client_for, url, key)
        self._resources.push_async_callback(self.client.close)

    async def aclose(self) -> None:
        await self._resources.aclose()

    async def _spawn(self, options: dict[str, object]) -> str:
        """Start the process, and return its URL once the model is loaded."""
        log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        # In this session: in a new one, the kernel would weigh it as an equal whatever its priority.
        process = self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", str(Path(__file__).with_name("server.py"))),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
            # Threads that spin while they wait take the cores from recognition and synthesis.
            env={"GOMP_SPINCOUNT": "3000"} | dict(os.environ),
        )
        self._resources.push_async_callback(_stop, process)
        assert process.stdin and process.stdout
        process.stdin.write(json.dumps(options | self._options).encode() + b"\n")
        while line := await process.stdout.readline():
            if line.startswith(b"http://"):
                return line.decode().strip()
        log.seek(0)
        lines = [
            line for line in log.read().decode(errors="replace").splitlines() if not line.startswith(" ")
        ]
        cause = " ".join(lines[-3:]).rstrip(".")
        raise EngineError(f"llama.cpp could not load {options['model']} ({cause}): {self._mend}.")


class Loading:
    """Loads a process's model when it is first needed, and again after the process has died."""

    def __init__(self, process: LlamaProcess, load: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._process, self._load = process, load
        self._task: asyncio.Task[None] | None = None

    async def wait(self) -> None:
        if not self._task or (self._task.done() and not self._process.alive):
            self._task = asyncio.create_task(self._load())
            self._task.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.shield(self._task)

    async def aclose(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        await self._process.aclose()


async def _stop(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.kill()
    await process.communicate()
