"""What the task benchmarks share: a real server, synthesised callers, and waiting on the journal."""

import asyncio
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from voice_server.audio.convert import Converter
from voice_server.audio.frames import Samples
from voice_server.engines.plugins import load_plugin
from voice_server.engines.scheduler import Scheduler
from voice_server.settings import Settings
from voice_server.transports.webrtc.dialler import RATE, Line

VOICES = ("en_US-john-medium", "en_GB-cori-high", "en_US-ljspeech-medium")
AGENTS = {
    "shop": Path(__file__).parents[2] / "examples/shop.py",
    "hotel": Path(__file__).with_name("hotel.py"),
}
NO_CHANCE = {"noise_scale": 0, "noise_w_scale": 0}  # the same samples on every run
Event = dict[str, Any]


@dataclass(frozen=True)
class Server:
    url: str
    database: Path  # the agent's own
    pid: int

    def resident_gb(self) -> float:
        command = ["ps", "-o", "rss=", "-p", str(self.pid), "--ppid", str(self.pid)]
        return sum(map(int, subprocess.check_output(command).split())) * 1024 / 1e9


@contextmanager
def served(agent: str, flags: Sequence[str]) -> Iterator[Server]:
    with TemporaryDirectory() as folder:
        database = Path(folder, "agent.db")
        environment = os.environ | {f"{agent.upper()}_DATABASE": str(database)}
        command = [sys.executable, "-m", "voice_server", "serve", str(AGENTS[agent]), "--port=0"]
        command += [f"--data-dir={folder}", "--media-address=127.0.0.1", *flags]
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout
                if not (found := re.search(r"http://\S+", process.stdout.readline())):
                    sys.exit("The server did not start.")
                yield Server(found[0], database, process.pid)
            finally:
                process.terminate()


async def synthesised(texts: Sequence[tuple[str, str]]) -> dict[tuple[str, str], Samples]:
    """Each (text, voice), made before anything is timed."""
    scheduler, clips = Scheduler(), {}
    for voice in {voice for _, voice in texts}:
        piper = load_plugin("synthesiser", "piper")(
            Settings(voice=voice, engine_options={"piper": NO_CHANCE}), scheduler
        )
        for files in piper.files():
            files.fetch()
        await piper.start()
        for text in {text for text, wanted in texts if wanted == voice}:
            # Digit by digit, as people give an order number. Two of the voices garble "hundred".
            spoken, converter = re.sub(r"\d{3}", lambda number: " ".join(number[0]), text), Converter(RATE)
            pieces = [
                converter.convert(chunk.samples, chunk.rate) async for chunk in piper.speak(spoken, voice)
            ]
            audio = np.concatenate([*pieces, converter.flush()])
            clips[text, voice] = audio * np.float32(0.06 / np.std(audio))
    scheduler.close()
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


async def take_turn(line: Line, speech: Samples) -> float:
    """Speaks, and waits for the reply to end. Returns when the speech began."""
    began = line.say(speech)
    await asyncio.sleep(len(speech) / RATE + 0.1)
    await until(lambda: is_idle(line), 30)
    return began


async def hear_greeting(line: Line) -> None:
    await asyncio.sleep(0.6)
    await until(lambda: is_idle(line), 30)
