"""llama.cpp in a process of its own, on a loopback port that only this one has the key to."""

import asyncio
import json
import os
import secrets
import sys
import tempfile
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from voice_server.engines.protocols import ModelFiles
from voice_server.errors import EngineError
from voice_server.settings import Settings

from ..openai_chat import connect
from ..store import CachedModel, LocalModel
from . import convert

if TYPE_CHECKING:
    from openai import AsyncOpenAI


class LlamaProcess:
    client: "AsyncOpenAI"

    def __init__(self, model: str, settings: Settings, threads: int, *, background: bool = False) -> None:
        self.files = files_of(model, settings.cache_dir)
        self._cache = settings.cache_dir
        self._options = {"threads": threads, "device": settings.device, "background": background}
        self._resources = AsyncExitStack()
        self._process: asyncio.subprocess.Process | None = None

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.returncode is None

    async def fetch_apart(self) -> None:
        if self.files.is_ready():
            return
        command = (sys.executable, "-P", "-m", f"{__package__}.fetch", self.files.name, str(self._cache))
        fetching = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        try:
            complaint, _ = await fetching.communicate()
        finally:
            await _stop(fetching)
        if not self.files.is_ready():
            raise EngineError(
                complaint.decode(errors="replace").strip() or f"Could not fetch {self.files.name}."
            )

    async def wait(self) -> None:
        if self._process:
            await self._process.wait()

    async def start(self, slots: int, context_tokens: int) -> None:
        await self.aclose()
        key, path = secrets.token_hex(16), self.files.path
        model = str(path / convert.FILE if path.is_dir() else path)
        url = await self._spawn({"model": model, "key": key, "slots": slots, "context": context_tokens})
        # It closes the connection after a stream, which a request that follows at once would run into.
        self.client = await asyncio.to_thread(connect, f"{url}/v1", key, keep_alive=0)
        self._resources.push_async_callback(self.client.close)

    async def aclose(self) -> None:
        await self._resources.aclose()

    async def _spawn(self, options: dict[str, object]) -> str:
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
        raise EngineError(f"llama.cpp could not load {options['model']}: {' '.join(lines[-3:])}")


async def _stop(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.kill()
    await process.communicate()


def files_of(name: str, cache: Path) -> ModelFiles:
    if not name.lower().endswith(".gguf"):
        licence = "Apache-2.0" if name.startswith("HuggingFaceTB/SmolLM2") else CachedModel.licence
        return CachedModel(name, name, cache, convert.build, licence)
    path, parts = Path(name).expanduser(), name.split("/", 2)
    if path.exists() or len(parts) < 3 or name.startswith(("/", ".", "~")):
        return LocalModel(name, path)
    return CachedModel(name, "/".join(parts[:2]), cache, partial(convert.copy, parts[2]))
