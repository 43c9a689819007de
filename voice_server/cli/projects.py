"""`voice-server projects`, and the choice of a project for the commands that read the store."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, Table, func, select

from voice_server.cli.printing import print_line
from voice_server.errors import VoiceServerError
from voice_server.settings import Settings
from voice_server.store.database import Database, open_existing
from voice_server.store.project_file import Source, ids_in
from voice_server.store.projects import (
    OWNED,
    Project,
    merge,
    places_by_name,
    possible_former_names,
    stored_project,
)
from voice_server.store.schema import calls, tasks, timers


def show_projects(settings: Settings, old: str | None, new: str | None) -> None:
    """List the store's projects, after merging `old` into `new` if they are given."""
    if bool(old) != bool(new) or (old and old == new):
        raise VoiceServerError("--merge and --into go together, and name two projects.")

    def read(connection: Connection) -> list[str]:
        if old and new:
            merge(connection, _named(connection, old).id, _named(connection, new).id)
        lines = [f"{'project':24} {'calls':>6} {'tasks':>6} {'timers':>6}  last started from"]
        for name, place in places_by_name(connection).items():
            counts = (select(func.count()).where(table.c.agent == name) for table in (calls, tasks, timers))
            lines.append(f"{name:24} {' '.join(f'{connection.scalar(n):6}' for n in counts)}  {place}")
        return lines

    async def run() -> list[str]:
        async with open_existing(settings) as database:
            return await database.run(read)

    for line in asyncio.run(run()):
        print_line(line.rstrip())


async def chosen_project(database: Database, settings: Settings) -> Project | None:
    """Return the project that the `project` setting names, if any."""
    name = settings.project
    return await database.run(lambda connection: _named(connection, name)) if name else None


async def project_holding(
    database: Database, settings: Settings, rows: Callable[[Table], ColumnElement[bool]]
) -> Project | None:
    """Return the chosen project, or else the only one that has such rows.

    One application's user 1 is not another's, so several matches raise `VoiceServerError`. If the working
    folder has projects, only those are chosen from.
    """

    def find(connection: Connection) -> Project | None:
        places = places_by_name(connection)
        names = {
            name for t in OWNED for name in connection.scalars(select(t.c.agent).where(rows(t)).distinct())
        }
        here = [stored_project(connection, name) for name in ids_in(Path()).values() if name in places]
        own = {each.id for each in here if names & {each.id, *possible_former_names(connection, each)}}
        if len(likely := own if here else names) == 1:
            return stored_project(connection, likely.pop())
        if names:
            listed = ", ".join(f"{name!r} ({places[name] or 'no known file'})" for name in sorted(names))
            raise VoiceServerError(f"Name the application with --project. That is stored for: {listed}.")
        return None

    return await chosen_project(database, settings) or await database.run(find)


def _named(connection: Connection, given: str) -> Project:
    """Find a project by its id, or by the path of its file."""
    places = places_by_name(connection)
    if given not in places:
        file = Path(given).expanduser().resolve()
        recorded = Source(file).recorded_id() if file.is_file() else None
        found = [name for name, place in places.items() if f"{place} ".startswith(f"{file} ")]
        if len(found := [recorded] if recorded and recorded in places else found) != 1:
            raise VoiceServerError(
                f"{given} is not one project of this store. `voice-server projects` lists them."
            )
        given = found[0]
    return stored_project(connection, given)
