"""What the task benchmarks share: a real server, synthesised callers, and waiting on the journal."""

import asyncio
import os
import re
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from voice_server.settings import Settings
from voice_server.transports.webrtc.dialler import RATE, Line

from ..latency.clips import Clip, synthesised
from ..latency.servers import Server, served

VOICES = ("en_US-john-medium", "en_GB-cori-high", "en_US-ljspeech-medium")
AGENTS = {
    "shop": Path(__file__).parents[2] / "examples/shop.py",
    "hotel": Path(__file__).with_name("hotel.py"),
}
Event = dict[str, Any]


@contextmanager
def served_with_database(agent: str, flags: Sequence[str]) -> Iterator[tuple[Server, Path]]:
    """Serve one of the `AGENTS`, and yield the server and the path of the agent's own database."""
    with TemporaryDirectory() as folder:
        environment = os.environ | {f"{agent.upper()}_DATABASE": str(database := Path(folder, "agent.db"))}
        with served(AGENTS[agent], ["--media-address=127.0.0.1", *flags], environment) as server:
            yield server, database


def resident_gb(server: Server) -> float:
    command = ["ps", "-o", "rss=", "-p", str(server.pid), "--ppid", str(server.pid)]
    return sum(map(int, subprocess.check_output(command).split())) * 1024 / 1e9


async def voiced(texts: Sequence[tuple[str, str]]) -> dict[tuple[str, str], Clip]:
    """Synthesise a clip for each (text, voice), before anything is timed."""
    clips: dict[tuple[str, str], Clip] = {}
    for voice in {voice for _, voice in texts}:
        # Digit by digit, as people give an order number. Two of the voices garble "hundred".
        said = {
            text: re.sub(r"\d{3}", lambda number: " ".join(number[0]), text)
            for text, who in texts
            if who == voice
        }
        made = await synthesised(said.values(), Settings(voice=voice))
        clips |= {(text, voice): made[words] for text, words in said.items()}
    return clips


async def until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = asyncio.get_running_loop().time() + seconds
    while not condition() and asyncio.get_running_loop().time() < deadline:
        await asyncio.sleep(0.03)
    return bool(condition())


def of_type(line: Line, *kinds: str) -> list[Event]:
    return [event for event in line.events if event["type"] in kinds]


def is_idle(line: Line) -> bool:
    return all(event["state"] == "idle" for event in of_type(line, "floor")[-1:])


async def take_turn(line: Line, clip: Clip) -> float:
    """Speak, wait for the reply to end, and return the time at which the speech ended."""
    began = line.say(clip.audio)
    await asyncio.sleep(len(clip.audio) / RATE + 0.1)
    await until(lambda: is_idle(line), 30)
    return began + clip.end


async def hear_greeting(line: Line) -> None:
    await asyncio.sleep(0.6)
    await until(lambda: is_idle(line), 30)
