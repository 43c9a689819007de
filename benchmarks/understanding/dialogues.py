"""Reads the Schema-Guided Dialogue files, and says which parts of them are held out from training."""

import json
import lzma
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from voice_server.understanding.queries import Parameter

# Whole domains, since two services of one domain have nearly the same turns.
HELD_OUT_DOMAINS = ("Banks", "Buses", "Calendar", "Homes", "Media", "RideSharing")
HELD_OUT_PERCENT = 15
Row = dict[str, Any]


def rows(folder: Path, name: str) -> Iterator[Row]:
    with lzma.open(folder / f"{name}.jsonl.xz", "rt", encoding="utf-8") as lines:
        yield from map(json.loads, lines)


def services(folder: Path) -> dict[str, Row]:
    return {each["service_name"]: each for each in json.loads((folder / "services.json").read_bytes())}


def is_held_out_service(name: str) -> bool:
    return name.partition("_")[0] in HELD_OUT_DOMAINS


def is_held_out_question(asked: str) -> bool:
    return zlib.crc32(asked.encode()) % 100 < HELD_OUT_PERCENT


def parameters_of(service: Row, intent: Row) -> list[Parameter]:
    """Return a tool's parameters. One whose listed values are all numbers is an int."""
    found = []
    for slot in service["slots"]:
        if slot["name"] in (*intent["required_slots"], *intent["optional_slots"]):
            choices = slot["possible_values"] if slot["is_categorical"] else []
            kind = "choice" if choices else "str"
            if choices and all(each.isdigit() for each in choices):
                kind, choices = "int", []
            elif set(choices) == {"True", "False"}:
                kind, choices = "bool", []
            found.append(Parameter(slot["name"], kind, tuple(choices), slot["description"]))
    return found
