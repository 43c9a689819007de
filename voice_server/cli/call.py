"""`voice-server call`: plays an audio file into a WebRTC call, and prints what happens."""

import asyncio
import time
from pathlib import Path
from typing import Any

import numpy as np

from voice_server.audio.files import read_audio, write_wav
from voice_server.audio.frames import Samples
from voice_server.cli.printing import describe, print_line
from voice_server.errors import VoiceServerError
from voice_server.transports.webrtc.dialler import FRAME, RATE, Line, dial

GREETING_SECONDS = 0.7  # a greeting has begun by then
SETTLED_SECONDS = 0.5
MAX_WAIT_SECONDS = 120
SPEECH_BELOW_PEAK = 10 ** (-32 / 20)


def place_call(file: Path, url: str, out: Path | None, **how: Any) -> None:
    """Call a server, play the file, and print the transcript and the gap. `how` is passed to `dial`."""
    speech = read_audio(file, RATE)
    if out and out.exists() and out.samefile(file):
        raise VoiceServerError(f"--out would overwrite {file}.")
    if out and not out.parent.is_dir():
        raise VoiceServerError(f"Cannot write {out}: there is no folder {out.parent}.")
    line, began = asyncio.run(_converse(speech, url, how))
    if out:
        write_wav(out, line.recording(), RATE)
    if not any(event["type"] == "turn_ended" for event in line.events):
        raise VoiceServerError(f"The agent heard no words in {file}.")
    if not any(event["type"] == "turn_timing" for event in line.events):
        raise VoiceServerError("The agent did not answer.")
    finished = began + last_sound(speech)
    if (voice := line.first_word(finished - 0.1)) and voice > finished:
        print(f"Gap at the caller's ear: {1000 * (voice - finished):.0f} ms")


async def _converse(speech: Samples, url: str, how: dict[str, Any]) -> tuple[Line, float]:
    async with dial(url, **how) as line:
        printed = await _follow(line, 0, time.perf_counter() + GREETING_SECONDS)
        began = line.say(speech)
        finished = began + len(speech) / RATE
        await asyncio.gather(_hold_button(line, finished), _follow(line, printed, finished + SETTLED_SECONDS))
    return line, began


async def _hold_button(line: Line, until: float) -> None:
    """Make the file one turn, for an agent that hears only push-to-talk."""
    policies = [event["policy"] for event in line.events if event["type"] == "policy"]
    if line.channel and policies and policies[-1].get("manual"):
        line.channel.send('{"type": "start_turn"}')
        await asyncio.sleep(until - time.perf_counter())
        if line.channel.readyState == "open":
            line.channel.send('{"type": "end_turn"}')


async def _follow(line: Line, printed: int, not_before: float) -> int:
    """Print events until nobody has the floor. Return how many have been handled."""
    while time.perf_counter() < not_before + MAX_WAIT_SECONDS:
        await asyncio.sleep(0.1)
        for event in line.events[printed:]:
            if text := describe(event):
                print_line(text)
        printed = len(line.events)
        if line.events and line.events[-1]["type"] == "call_ended":
            break
        states = [event["state"] for event in line.events if event["type"] == "floor"]
        if time.perf_counter() > not_before and states[-1:] in ([], ["idle"]) and not expects_more(line):
            await asyncio.sleep(0.1)  # for the last frames
            break
    return printed


def expects_more(line: Line) -> bool:
    """Return whether a task is at work, or has a result to tell.

    A file cannot answer a question, so a task that has asked one does not count.
    """
    working: dict[str, bool] = {}
    untold: dict[int, str] = {}  # each notice's task or question
    asking = False
    for event in line.events:
        match event:
            case {"type": "task", "task": task, "status": status}:
                working[task] = status == "working"
            case {"type": "approval_requested" | "approval_closed" as kind}:
                asking = kind == "approval_requested"
            case {"type": "routed", "route": "approve"}:
                asking = False
            case {"type": "notice_added", "notice": notice, "task": owner}:
                untold[notice] = owner
            case {"type": "question_asked", "notice": notice, "id": owner}:
                untold[notice] = owner
            case {"type": "notice_taken", "notice": notice}:
                untold.pop(notice, None)
            case {"type": "notices_withdrawn", "task": gone} | {"type": "question_withdrawn", "id": gone}:
                untold = {notice: owner for notice, owner in untold.items() if owner != gone}
    is_about_to_tell = bool(line.events) and line.events[-1]["type"] == "task"
    return bool(untold) or is_about_to_tell or (any(working.values()) and not asking)


def last_sound(speech: Samples) -> float:
    """Return the time in seconds at which a recording's last sound ends."""
    frames = np.pad(speech, (0, -len(speech) % FRAME)).reshape(-1, FRAME)
    levels = np.sqrt(np.mean(frames**2, axis=1))
    return float(np.flatnonzero(levels >= levels.max() * SPEECH_BELOW_PEAK)[-1] + 1) * FRAME / RATE
