import asyncio
import json
import os
import secrets
import sys
import tempfile
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from voice_server.engines.protocols import Chat, ChatModel, Message, ModelFiles
from voice_server.engines.scheduler import Lane, Scheduler
from voice_server.errors import EngineError
from voice_server.settings import Settings

from ..openai_chat import EndpointChat, connect
from ..store import CachedModel, LocalModel
from . import convert

if TYPE_CHECKING:
    from openai import AsyncOpenAI

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
SLOTS = 3  # calls that keep a prompt cache of their own; each costs 85 MB with the default model
SAMPLING = {"temperature": 0.3, "top_k": 20, "repeat_penalty": 1.05}


class Llama(ChatModel):
    """llama.cpp runs in a process of its own, on a loopback port that only this one has the key to."""

    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        self._settings, self._scheduler = settings, scheduler
        self._options = dict(settings.engine_options.get("llama", {}))
        self._calls_in_slot = [0] * int(self._options.pop("slots", min(SLOTS, settings.max_calls)))
        self._files = _files_of(settings.llm_model or DEFAULT_MODEL, settings.cache_dir)
        self._resources = AsyncExitStack()

    def files(self) -> Sequence[ModelFiles]:
        return [self._files]

    async def start(self) -> None:
        key = secrets.token_hex(16)
        self._client = await asyncio.to_thread(connect, f"{await self._spawn(key)}/v1", key)
        self._resources.push_async_callback(self._client.close)
        chat = self.open()
        await chat.prefill([{"role": "user", "content": "Hello."}])
        chat.close()

    async def _spawn(self, key: str) -> str:
        path = self._files.path
        options = {
            "model": str(path / convert.FILE if path.is_dir() else path),
            "key": key,
            "slots": len(self._calls_in_slot),
            "context": self._settings.llm_context_tokens,
            "threads": self._scheduler.threads,
            "device": self._settings.device,
        }
        log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", str(Path(__file__).with_name("server.py"))),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
            # Threads that spin while they wait take the cores from recognition and synthesis.
            env={"GOMP_SPINCOUNT": "3000"} | dict(os.environ),
        )
        self._resources.push_async_callback(_stop, process)
        assert process.stdin and process.stdout
        process.stdin.write(json.dumps(options).encode() + b"\n")
        while line := await process.stdout.readline():
            if line.startswith(b"http://"):
                return line.decode().strip()
        log.seek(0)
        lines = [
            line for line in log.read().decode(errors="replace").splitlines() if not line.startswith(" ")
        ]
        raise EngineError(f"llama.cpp could not load {options['model']}: {' '.join(lines[-3:])}")

    async def aclose(self) -> None:
        await self._resources.aclose()

    def open(self) -> Chat:
        slot = self._calls_in_slot.index(min(self._calls_in_slot))
        self._calls_in_slot[slot] += 1

        def leave() -> None:
            self._calls_in_slot[slot] -= 1

        # With progress reports the server notices a closed request during a long prefill.
        request = {"id_slot": slot, "max_tokens": self._settings.llm_max_tokens, "return_progress": True}
        return _SlotChat(self._client, request | SAMPLING | self._options, self._scheduler.inference, leave)


class _SlotChat(EndpointChat):
    """Prefill fills every core, so it takes its turn in the same lane as recognition."""

    def __init__(self, client: "AsyncOpenAI", request: dict[str, Any], lane: Lane, leave: Callable[[], None]):
        super().__init__(client, request)
        self._lane, self._leave = lane, leave

    async def reply(self, messages: Sequence[Message]) -> AsyncGenerator[str]:
        async with aclosing(self._stream(messages)) as pieces:
            async with self._lane.hold():
                first = await anext(pieces, "")
            yield first
            async for piece in pieces:
                yield piece

    async def prefill(self, messages: Sequence[Message]) -> None:
        async with self._lane.hold(), aclosing(self._stream(messages, max_tokens=1)) as pieces:
            async for _ in pieces:
                pass

    def close(self) -> None:
        self._leave()


async def _stop(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.kill()
    await process.communicate()


def _files_of(name: str, cache: Path) -> ModelFiles:
    if not name.lower().endswith(".gguf"):
        licence = "Apache-2.0" if name.startswith("HuggingFaceTB/SmolLM2") else CachedModel.licence
        return CachedModel(name, name, cache, convert.build, licence)
    path, parts = Path(name).expanduser(), name.split("/", 2)
    if path.exists() or len(parts) < 3 or name.startswith(("/", ".", "~")):
        return LocalModel(name, path)
    return CachedModel(name, "/".join(parts[:2]), cache, partial(convert.copy, parts[2]))
