"""Spoken calls to the clinic, by SIP at 8 kHz. Usage: python -m benchmarks.clinic.calls [--at-once N]"""

import argparse
import asyncio
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx2

from voice_server.audio.codecs import PCMU
from voice_server.cli.printing import describe
from voice_server.engines.plugins import load_plugin
from voice_server.engines.protocols import Synthesiser
from voice_server.engines.scheduler import Scheduler
from voice_server.engines.speaking import spoken, without_chance
from voice_server.settings import Settings
from voice_server.transports.webrtc.dialler import RATE, Line

from ..latency.clips import Clip
from ..latency.servers import served
from ..tasks.bench import VOICES
from ..transports.callers import by_sip, free_udp_port
from .patients import Patient, all_patients

CLINIC = Path(__file__).parents[2] / "examples/clinic/clinic.py"
MOST_TURNS, PATIENCE_SECONDS = 24, 45
Event = dict[str, Any]


class Journal:
    """Polls a call's events, so that the scripted caller can read what was played without transcribing it."""

    def __init__(self, http: httpx2.AsyncClient, call_id: str) -> None:
        self.events: list[Event] = []
        self._http, self._route = http, f"calls/{call_id}/events"

    async def next_words(self) -> tuple[str, bool]:
        """Wait until the agent awaits the caller. Return its last words, and whether a task has ended."""
        start, clock = len(self.events), asyncio.get_running_loop().time
        deadline, calm = clock() + PATIENCE_SECONDS, 0
        while clock() < deadline and calm < 3:
            await asyncio.sleep(0.15)
            text = (await self._http.get(self._route, params={"seen": len(self.events)})).text
            self.events += map(json.loads, text.splitlines())
            calm = calm + 1 if self._is_waiting(self.events[start:]) else 0
        new = self.events[start:]
        words = [event["heard"] for event in new if event["type"] == "reply_ended" and event["heard"]]
        return "".join(words[-1:]), any(e["type"] == "task" and e["status"] != "working" for e in new)

    def _is_waiting(self, new: list[Event]) -> bool:
        floor = [event["state"] for event in self.events if event["type"] == "floor"][-1:]
        said = [event["heard"] for event in new if event["type"] == "reply_ended"][-1:]
        return floor == ["idle"] and any(said) and "moment" not in said[0]


async def place(
    patient: Patient, voice: str, piper: Synthesiser, url: str, port: int, lock: asyncio.Lock
) -> str:
    """Play one patient's call by SIP, and return its transcript."""
    async with httpx2.AsyncClient(base_url=url, trust_env=False) as http:
        await lock.acquire()  # so that the newest call is this one
        known = {call["id"] for call in (await http.get("calls")).json()}
        async with by_sip(
            port, line := Line(), PCMU, number="anonymous" if patient.withheld else patient.phone
        ) as rtp:
            while not (new := {call["id"] for call in (await http.get("calls")).json()} - known):
                await asyncio.sleep(0.2)
            lock.release()
            journal = Journal(http, new.pop())
            for _ in range(MOST_TURNS):
                if not (reply := patient.reply_to(*await journal.next_words())):
                    break
                if reply.endswith("#"):
                    for key in reply:
                        await rtp.send_key(key, 101)
                else:
                    line.say(audio := Clip.of(reply, await spoken(piper, reply, voice, RATE)).audio)
                    await asyncio.sleep(len(audio) / RATE)
    lines = [describe(event) for event in journal.events if event["type"] != "turn_timing"]
    return "\n".join([*(f"  {line}" for line in lines if line), f"  Said: {patient.said}"])


async def run(patients: list[Patient], url: str, port: int, database: Path, at_once: int) -> None:
    piper = load_plugin("synthesiser", "piper")(without_chance(Settings()), Scheduler(1))
    waiting, lock, right, unconfirmed = iter(enumerate(patients)), asyncio.Lock(), 0, 0

    async def one_line() -> None:
        nonlocal right, unconfirmed
        for number, patient in waiting:
            transcript = await place(patient, VOICES[number % len(VOICES)], piper, url, port, lock)
            with closing(sqlite3.connect(database)) as db:
                ok, stray = patient.judge(db)
            right, unconfirmed = right + ok, unconfirmed + stray
            verdict = ("right" if ok else "WRONG") + ", UNCONFIRMED" * stray
            print(f"\n{verdict} {number} {patient.wants} {patient.twist}\n{transcript}", flush=True)

    await asyncio.gather(*(one_line() for _ in range(at_once)))
    print(f"\n{right} of {len(patients)} ended right; {unconfirmed} stored a detail that was not confirmed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--at-once", type=int, default=2)
    parser.add_argument("--only", type=int, nargs="*", help="Their numbers.")
    options, port = parser.parse_args(), free_udp_port()
    patients = [
        each for number, each in enumerate(all_patients()) if not options.only or number in options.only
    ]
    flags = ["--media-address=127.0.0.1", f"--sip-port={port}", "--sip-peers=127.0.0.1"]
    with TemporaryDirectory() as folder:
        with closing(sqlite3.connect(database := Path(folder, "clinic.db"))) as db, db:
            db.executescript(CLINIC.read_text().split('TABLES = """')[1].split('"""')[0])
            for patient in patients:
                patient.enrol(db)
        with served(CLINIC, flags, os.environ | {"CLINIC_DATABASE": str(database)}) as server:
            asyncio.run(run(patients, server.url, port, database, options.at_once))


if __name__ == "__main__":
    main()
