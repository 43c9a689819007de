"""Finds the journals that a command is to read: in the store by id, or in files."""

import asyncio
import codecs
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from voice_server.errors import VoiceServerError
from voice_server.journal.events import CallEnded, Event
from voice_server.journal.reading import read_journal
from voice_server.settings import Settings
from voice_server.store.archive import Archive, CallRow
from voice_server.store.database import open_existing

MAX_FILE_BYTES = 200 * 1024 * 1024


@dataclass(frozen=True)
class StoredCall:
    id: str
    journal: list[Event]
    agent: str | None = None


def list_calls(settings: Settings, count: int) -> list[CallRow]:
    async def read() -> list[CallRow]:
        async with open_existing(settings) as database:
            return await Archive(database, "").calls(count)

    return asyncio.run(read())


def load_calls(names: Sequence[str], settings: Settings) -> tuple[list[StoredCall], int]:
    """Each is an id, the start of one, or a file. Also returns how many were not found, having said why."""
    calls = []
    for name in names:
        try:
            calls.append(load_call(name, settings))
        except VoiceServerError as error:
            warn(f"Error: {error}")
    return calls, len(names) - len(calls)


def load_call(name: str, settings: Settings) -> StoredCall:
    if not name.isalnum() or (len(name) < 200 and Path(name).is_file()):
        call_id, agent, lines = Path(name).stem, None, _lines_of(Path(name).expanduser())
    else:
        call_id, agent, lines = asyncio.run(_from_store(name.lower(), settings))
    journal, broken = read_journal(lines)
    if not journal:
        raise VoiceServerError(
            f"{name} holds no events. A journal is JSON Lines, as GET /calls/ID/events gives."
        )
    if broken:
        warn(f"{call_id}: {broken} of its lines cannot be read, and are left out.")
    if not isinstance(journal[-1], CallEnded):
        warn(f"{call_id}: the journal stops at {journal[-1].at:.1f} s. It is live, or its server crashed.")
    return StoredCall(call_id, journal, agent)


def warn(message: str) -> None:
    print("".join(letter if letter.isprintable() else " " for letter in message), file=sys.stderr)


async def _from_store(prefix: str, settings: Settings) -> tuple[str, str, list[str]]:
    async with open_existing(settings) as database:
        archive = Archive(database, "")
        match await archive.calls(2, prefix):
            case [row]:
                return row.id, row.agent, await archive.journal(row.id) or []
            case []:
                raise VoiceServerError(f"There is no call {prefix[:64]}. `voice-server calls` lists them.")
    raise VoiceServerError(f"Several calls start with {prefix}. Give more of the id.")


def _lines_of(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise VoiceServerError(f"There is no call or journal {path}: {error.strerror}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise VoiceServerError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MB.")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell writes
    return content.decode("utf-16" if wide else "utf-8-sig", errors="replace").replace("\r", "\n").split("\n")
