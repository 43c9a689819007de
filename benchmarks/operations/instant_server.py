"""A server whose models take no time and keep nothing, so that only the server's own cost is left."""

import asyncio
import logging
import subprocess
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import numpy as np
import psutil

from voice_server import Agent, EndedCall, tool
from voice_server.audio.frames import AGENT_RATE, Samples
from voice_server.cli.main import set_up_process
from voice_server.engines import protocols
from voice_server.engines.engines import Engines
from voice_server.server.agent_resolver import AgentResolver
from voice_server.server.service import Service
from voice_server.server.serving import listen, serve
from voice_server.settings import Settings
from voice_server.telemetry.logs import set_up_logging
from voice_server.testing import FakeDetector, FakeReasoner, FakeRouter


def babble(seconds: float, pitch: float = 140) -> Samples:
    """Return a sound that wavers as a voice does, so that it is not taken for a hum."""
    time = np.arange(round(seconds * AGENT_RATE)) / AGENT_RATE
    phase = 2 * np.pi * pitch * (time + 0.01 * np.sin(2 * np.pi * 2.3 * time))
    loudness = 0.06 + 0.04 * np.sin(2 * np.pi * 4 * time)
    return np.asarray(loudness * sum(np.sin(n * phase) / n for n in range(1, 12)), np.float32)


WORD = babble(0.3, 210)


class _Recogniser(protocols.Recogniser, protocols.Recognition):
    def open(self, language: str, expected: Sequence[str] = (), hint: str = "") -> protocols.Recognition:
        return self

    def feed(self, samples: Samples) -> None:
        return

    async def partial(self) -> protocols.Words:
        return protocols.Words("When do you open tomorrow?")

    flush = partial


class _ChatModel(protocols.ChatModel, protocols.Chat):
    def open(self) -> protocols.Chat:
        return self

    async def reply(self, messages: Sequence[protocols.Message]) -> AsyncGenerator[str]:
        yield "We open at nine in the morning, as usual."


class _Synthesiser(protocols.Synthesiser):
    async def speak(self, text: str, voice: str) -> AsyncGenerator[protocols.Speech]:
        for _ in text.split():
            yield protocols.Speech(WORD, AGENT_RATE)


class _Reasoner(FakeReasoner):
    async def think(
        self, entries: Sequence[protocols.Entry], tools: Sequence[protocols.ToolSpec]
    ) -> protocols.Thought:
        return protocols.Thought(
            "Done.", [protocols.ToolCall("refund", "{}")] * (entries[-1]["role"] == "user")
        )


def instant_engines() -> Engines:
    engines = Engines(FakeDetector(), _Recogniser(), _ChatModel(), _Synthesiser())
    engines.reasoner, engines.router = _Reasoner(), FakeRouter()
    return engines


@tool(confirm="Refund it?")
async def refund() -> str:
    """Send money back."""
    return "Refunded."


@dataclass(frozen=True)
class InstantServer:
    """A running instant server, whose use of resources can be counted."""

    http: httpx2.AsyncClient
    process: psutil.Process

    @property
    def url(self) -> str:
        return str(self.http.base_url)

    async def counts(self) -> dict[str, float]:
        lines = (line.rpartition(" ") for line in (await self.http.get("/metrics")).text.splitlines())
        metrics = {name: float(value) for name, _, value in lines if not name.startswith("#")}
        own: dict[str, float] = (await self.http.get("/counts")).json()
        return own | {
            "threads": self.process.num_threads(),
            "files and sockets": self.process.num_fds(),
            "slots": metrics["voice_server_live_calls"],
            "late frames": metrics["voice_server_late_frames_total"],
            "memory MB": round(self.process.memory_info().rss / 2**20, 1),
        }


@asynccontextmanager
async def instant_server() -> AsyncIterator[InstantServer]:
    """Run an instant server in a process of its own, within the block."""
    with (
        TemporaryDirectory() as folder,
        subprocess.Popen(
            [sys.executable, "-m", __name__, folder], stdout=subprocess.PIPE, text=True
        ) as child,
    ):
        try:
            assert child.stdout
            async with httpx2.AsyncClient(base_url=child.stdout.readline().strip(), trust_env=False) as http:
                yield InstantServer(http, psutil.Process(child.pid))
        finally:
            child.kill()


def main(folder: Path) -> None:
    set_up_process()
    set_up_logging()
    logging.getLogger("voice_server").setLevel(logging.WARNING)
    hooks = {"calls ended": 0}

    async def on_end(ended: EndedCall) -> None:
        hooks["calls ended"] += 1

    async def counts() -> dict[str, int]:
        return hooks | {"tasks": len(asyncio.all_tasks())}

    async def announce(url: str) -> None:
        print(url, flush=True)

    settings = Settings(
        port=0, data_dir=folder, max_calls=200, offers_per_minute=10**6, media_address="127.0.0.1"
    )
    service = Service(
        AgentResolver(Agent("Be brief.", tools=[refund], on_end=on_end)),
        "instant",
        instant_engines(),
        settings,
    )
    service.app.get("/counts")(counts)
    asyncio.run(serve(service, listen(settings), announce))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
