"""python -m benchmarks.audio_models.mandarin CORPUS: character errors, and the interpreter's start and lag.

The interpreter gets the Mandarin clips end to end, round and round for two minutes, over WebRTC.
A phrase's lag is from when its words were settled until its translation has been said.
"""

import asyncio
import json
import re
import sys
from contextlib import aclosing, closing
from pathlib import Path
from statistics import mean

import jiwer
import numpy as np

from benchmarks.latency.measured_line import MeasuredLine, sleep_until
from benchmarks.latency.servers import served
from voice_server.audio.files import read_audio
from voice_server.audio.frames import CALLER_RATE
from voice_server.engines.plugins import load_plugin
from voice_server.engines.scheduler import Scheduler
from voice_server.languages import language_of
from voice_server.settings import Settings
from voice_server.transports.webrtc.dialler import RATE, dial

INTERPRETER = Path(__file__).parents[2] / "examples/interpreter.py"
SECONDS, WINDOW_SECONDS = 120, 30


async def recognise(clips: dict[Path, str]) -> None:
    async with aclosing(load_plugin("recogniser", "whisper")(Settings(), Scheduler())) as whisper:
        await whisper.start()
        heard, detected = [], 0
        for path in clips:
            detected += (await whisper.identify(audio := read_audio(path, CALLER_RATE)))[0] == "zh"
            with closing(whisper.open("zh", (), language_of("zh").hint)) as turn:
                turn.feed(audio)
                heard.append(re.sub(r"\W", "", (await turn.flush()).text))
    errors = jiwer.cer(list(clips.values()), heard)
    print(f"{len(clips)} clips: {errors:.1%} character errors; {detected} detected as Chinese.")


async def interpret(url: str, clips: dict[Path, str]) -> None:
    speech = np.resize(np.concatenate([read_audio(path, RATE) for path in clips]), SECONDS * RATE)
    async with dial(url, line=(ear := MeasuredLine())):
        began = ear.say(speech)
        await sleep_until(began + SECONDS + 10)
    settled = {event["turn"]: event["at"] for event in ear.events if event["type"] == "turn_ended"}
    said = {event["reply"]: event for event in ear.events if event["type"] == "reply_ended"}
    lags = {at: said[turn]["at"] - at if turn in said else float("inf") for turn, at in settled.items()}
    first = mean(lag for at, lag in lags.items() if at < WINDOW_SECONDS)
    last = mean(lag for at, lag in lags.items() if at > SECONDS - WINDOW_SECONDS)
    print(" / ".join(event["heard"] for event in list(said.values())[:10]))
    start = ear.audible()[0] - began
    print(f"It began after {start:.1f} s. Lag: {first:.1f} s at first, {last:.1f} s at the end.")


if __name__ == "__main__":
    entries = map(json.loads, Path(sys.argv[1], "manifest.jsonl").read_text().splitlines())
    mandarin = {Path(sys.argv[1], each["file"]): each["text"] for each in entries if each["kind"] == "zh"}
    asyncio.run(recognise(mandarin))
    with served(INTERPRETER, ["--media-address=127.0.0.1"]) as server:
        asyncio.run(interpret(server.url, mandarin))
