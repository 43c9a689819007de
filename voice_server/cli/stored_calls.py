"""Finds the journals that a command is to read: in the store by id, or in files."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from voice_server.cli.printing import warn
from voice_server.cli.projects import chosen_project
from voice_server.cli.text_files import read_text
from voice_server.errors import VoiceServerError
from voice_server.journal.events import CallEnded, Event
from voice_server.journal.reading import read_journal
from voice_server.settings import Settings
from voice_server.store.archive import Archive, CallRow
from voice_server.store.database import open_existing

MAX_FILE_BYTES = 200 * 1024 * 1024


@dataclass(frozen=True)
class StoredCall:
    """A call's journal, with the path of its agent file if the store has that."""

    id: str
    journal: list[Event]
    agent: str | None = None


def list_calls(settings: Settings, count: int) -> list[CallRow]:
    """Return the newest `count` calls of the chosen project, or of all projects."""

    async def read() -> list[CallRow]:
        async with open_existing(settings) as database:
            return await Archive(database, await chosen_project(database, settings)).calls(count)

    return asyncio.run(read())


def load_calls(names: Sequence[str], settings: Settings) -> tuple[list[StoredCall], int]:
    """Load each named call, and warn of those that fail. Return the calls, and how many failed."""
    calls = []
    for name in names:
        try:
            calls.append(load_call(name, settings))
        except VoiceServerError as error:
            warn(f"Error: {error}")
    return calls, len(names) - len(calls)


def load_call(name: str, settings: Settings) -> StoredCall:
    """Load a call by its id, the start of its id, or the path of a journal file."""
    if not name.isalnum() or (len(name) < 200 and Path(name).is_file()):
        call_id, agent = Path(name).stem, None
        lines = read_text(Path(name).expanduser(), MAX_FILE_BYTES, "replace").split("\n")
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


async def _from_store(prefix: str, settings: Settings) -> tuple[str, str, list[str]]:
    async with open_existing(settings) as database:
        archive = Archive(database, await chosen_project(database, settings))
        match await archive.calls(2, prefix):
            case [row]:
                return row.id, row.agent, await archive.journal(row.id) or []
            case []:
                raise VoiceServerError(f"There is no call {prefix[:64]}. `voice-server calls` lists them.")
    raise VoiceServerError(f"Several calls start with {prefix}. Give more of the id.")
