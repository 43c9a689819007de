"""Scores single turns on the embedded models: requests, read-backs, refusals, meanings and overlaps.

Usage: python -m benchmarks.understanding.turns [--dialogues FOLDER] [--meanings FILE]
"""

import argparse
import asyncio
import json
import random
import re
from collections import Counter
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any

from voice_server.choosing.filling import Filling
from voice_server.choosing.request import Request
from voice_server.choosing.tools import best_tool, spoken_fields
from voice_server.details.spelling import with_digits
from voice_server.engines.plugins import load_plugin
from voice_server.engines.protocols import ToolSpec
from voice_server.engines.scheduler import Scheduler
from voice_server.languages import language_of
from voice_server.languages.cues import plain
from voice_server.listening.interruptions import LISTENING
from voice_server.settings import Settings
from voice_server.understanding import queries
from voice_server.understanding.meanings import Meanings
from voice_server.understanding.queries import Reader

from . import dialogues
from .dialogues import Row

HERE = Path(__file__).parent
TOOLS_OFFERED = 4
TYPES = {"str": "string", "int": "integer", "bool": "boolean", "choice": "string"}
# The labels of the file of meanings, for each of ours.
WHILE_RUNNING = {"cancel": "cancel", "cancel all": "cancel", "change": "change", "status": "status"}
WHEN_IDLE = {"status": "status", "unrelated": "new"}
BOOKING_REQUEST = "Book a table for four on Friday at seven."  # which the file's idle state leaves out


def share(part: int, whole: int) -> str:
    return f"{part} of {whole} ({part / max(whole, 1):.1%})"


def _spec(service: Row, intent: Row) -> ToolSpec:
    properties = {
        each.name: {"type": TYPES[each.kind], "description": each.description}
        | ({"enum": list(each.choices)} if each.choices else {})
        for each in dialogues.parameters_of(service, intent)
    }
    return ToolSpec(
        intent["name"],
        intent["description"],
        {"properties": properties, "required": intent["required_slots"]},
    )


async def requests(reader: Reader, folder: Path) -> None:
    """Offer each first turn its service's tools, and others from held-out domains to make four."""
    services, chance, counts = dialogues.services(folder), random.Random(0), Counter[str]()
    specs = {
        name: [_spec(each, intent) for intent in each["intents"]]
        for name, each in services.items()
        if dialogues.is_held_out_service(name)
    }
    rows = [
        row
        for row in dialogues.rows(folder, "requests")
        if row["service"] in specs and row["tool"] and not row["asked"]
    ]
    for row in rows:
        own, domain = specs[row["service"]], row["service"].partition("_")[0]
        others = [spec for name, each in specs.items() if not name.startswith(domain) for spec in each]
        fit = await best_tool(reader, row["said"], [*own, *chance.sample(others, TOOLS_OFFERED - len(own))])
        right = next(spec for spec in own if spec.name == row["tool"])
        assert fit
        counts["tool"] += fit.tool is right
        intents = {each["name"]: each["is_transactional"] for each in services[row["service"]]["intents"]}
        counts["booking for search"] += fit.tool in own and intents[fit.tool.name] and not intents[right.name]
        fields = await spoken_fields(reader, right) or []
        request, *_ = await Filling(reader, date.today()).new(
            Request(right.name, row["said"], fields), row["said"]
        )
        for name in right.parameters["properties"]:
            wanted, got = row["values"].get(name, "dontcare"), request.values.get(name)
            if wanted == "dontcare":
                counts.update({"not given": 1, "made up": got is not None})
            else:
                counts.update(
                    {"given": 1, "exact": plain(with_digits(str(got))) == plain(with_digits(wanted))}
                )
    print(
        "Right tool:",
        share(counts["tool"], len(rows)),
        "and",
        counts["booking for search"],
        "took the booking where the set has the search",
    )
    print(
        "Values exact:",
        share(counts["exact"], counts["given"]),
        "; made up:",
        share(counts["made up"], counts["not given"]),
    )


async def read_backs(meanings: Meanings, folder: Path) -> None:
    verdicts: dict[str, Counter[str]] = {}
    for row in dialogues.rows(folder, "read-backs"):
        if dialogues.is_held_out_question(row["asked"]):
            answer = await meanings.of_answer(row["said"], row["asked"])
            verdicts.setdefault(row["meaning"], Counter())[answer.verdict] += 1
    for meaning, found in sorted(verdicts.items()):
        print(
            f"Read-backs, {meaning}: consent",
            share(found["yes"], found.total()),
            "; change",
            share(found["change"], found.total()),
        )


async def refusals(meanings: Meanings) -> None:
    pairs = [line.split(" => ") for line in _lines("refusals.txt")]
    consents = [pair for pair in pairs if (await meanings.of_answer(pair[1], pair[0])).verdict == "yes"]
    print("Refusals and hedges that consent:", share(len(consents), len(pairs)), *map(" => ".join, consents))


async def overlaps(reader: Reader) -> None:
    right: dict[str, list[bool]] = {}
    for meaning, _, text in (line.partition(" ") for line in _lines("overlaps.txt")):
        is_listening = (await reader.read(queries.overlap(text))).chance("listening") >= LISTENING
        right.setdefault(meaning, []).append(is_listening == (meaning == "listening"))
    print(
        "Over the agent:",
        "; ".join(f"{meaning} {share(sum(each), len(each))}" for meaning, each in right.items()),
    )


async def meanings_in(meanings: Meanings, path: Path) -> None:
    cases: list[dict[str, Any]] = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    right = 0
    for case in cases:
        said, agents = case["said"], re.sub(r".*Agent: | \(.*", "", case["context"])
        if case["state"] == "consent":
            got = {"other": "question"}.get(
                verdict := (await meanings.of_answer(said, agents)).verdict, verdict
            )
        elif case["state"] == "running":
            request = re.sub(r"Caller: | Agent:.*", "", case["context"])
            steering = await meanings.of_talk(said, request)
            got = WHILE_RUNNING.get(steering, steering if steering in ("unsure", "again") else "unrelated")
        else:
            got = WHEN_IDLE.get(await meanings.of_talk(said, BOOKING_REQUEST, agents), "follow-up")
        right += got == case["meaning"]
    print("Meanings:", share(right, len(cases)))


def _lines(name: str) -> Sequence[str]:
    return [
        line for line in (HERE / name).read_text("utf-8").splitlines() if line and not line.startswith("#")
    ]


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dialogues", type=Path, help="The folder with requests.jsonl.xz and the rest.")
    parser.add_argument("--meanings", type=Path, help="Lines of JSON with state, context, said and meaning.")
    given = parser.parse_args()
    reader = load_plugin("understanding", "onnx")(Settings(), Scheduler())
    for files in reader.files():
        files.fetch()
    await reader.start()
    meanings = Meanings(language_of("en").cues, reader)
    await refusals(meanings)
    await overlaps(reader)
    if given.meanings:
        await meanings_in(meanings, given.meanings)
    if given.dialogues:
        await read_backs(meanings, given.dialogues)
        await requests(reader, given.dialogues)


if __name__ == "__main__":
    asyncio.run(main())
