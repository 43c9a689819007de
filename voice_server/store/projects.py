"""Decides which application each stored row belongs to. By default, all of a user's share one store."""

import hashlib
import logging
import secrets
import shlex
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Row, delete, insert, select, union, update

from voice_server.errors import StoreError
from voice_server.settings import Settings, default_data_dir
from voice_server.store.database import START_PATIENCE, Database
from voice_server.store.project_file import Source
from voice_server.store.pseudonyms import Pseudonyms
from voice_server.store.schema import calls, files, projects, tasks, timers

log = logging.getLogger("voice_server")

OWNED = (calls, tasks, timers, files)
UNTITLED = "FastAPI at "  # format 1 knew an application by its title, and few have one of their own


@dataclass
class Project:
    """An application, as the owner of stored rows."""

    id: str
    # Names of format 1 whose rows may be this project's or another's. Its operator can read them.
    unclaimed: tuple[str, ...] = ()
    takes_unclaimed_work: bool = False
    pseudonyms: Pseudonyms | None = None  # if no words are stored

    @property
    def readable(self) -> tuple[str, ...]:
        """The names whose rows its operator may read."""
        return self.id, *self.unclaimed

    @property
    def workable(self) -> tuple[str, ...]:
        """The names whose tasks, timers and reports it may take on."""
        return self.readable if self.takes_unclaimed_work else (self.id,)

    def stored_caller(self, caller: str | None) -> str | None:
        """Return a caller's id as it is stored: a pseudonym for a phone number, if no words are stored."""
        return self.pseudonyms.of_caller(caller) if self.pseudonyms else caller


async def open_project(database: Database, settings: Settings, source: Source | str) -> Project:
    """Find or register the project of some code, or of a fixed name.

    If the store is unreachable, the project is registered once it is back.
    """
    pseudonyms = None if settings.store_words else Pseudonyms.from_settings(settings)
    is_shared = settings.data_dir == default_data_dir() and not settings.database_url
    project = Project(settings.project or _likely_id(source), pseudonyms=pseudonyms)

    def enter(connection: Connection, *, may_choose: bool) -> None:
        if isinstance(source, Source):
            known = list(connection.execute(select(projects)))
            if may_choose and not settings.project:
                project.id = _id_among(known, source, is_shared=is_shared)
            _register(connection, project.id, source, known, is_named=bool(settings.project))
            _claim_format_1(connection, project, source, is_shared=is_shared)
        if pseudonyms:
            pseudonyms.replace_stored_ids(connection, project.readable)

    try:
        await database.run(lambda connection: enter(connection, may_choose=True), patience=START_PATIENCE)
    except StoreError:  # whoever uses the store next reports that
        database.before_next(lambda connection: enter(connection, may_choose=False))
    else:
        if pseudonyms:
            await database.purge_log()
    return project


def stored_project(connection: Connection, name: str) -> Project:
    """Return a project by its id, without registering it."""
    row = connection.execute(select(projects).filter_by(id=name)).first()
    return Project(name, _unclaimed_by(connection, Source(Path(row.file), row.mount)) if row else ())


def merge(connection: Connection, old: str, new: str) -> None:
    """Move all that is stored under one name to another."""
    for table in OWNED:
        connection.execute(update(table).filter_by(agent=old).values(agent=new))
    connection.execute(delete(projects).filter_by(id=old))


def places_by_name(connection: Connection) -> dict[str, str]:
    """Map each project, and each name of format 1 in the store, to where its code last ran."""
    places = {row.id: f"{row.file} {row.mount}".strip() for row in connection.execute(select(projects))}
    return dict.fromkeys(sorted(_names_in_use(connection)), "") | places


def merge_command(old: str, new: str) -> str:
    return shlex.join(["voice-server", "projects", "--merge", old, "--into", new])


def _names_in_use(connection: Connection) -> set[str]:
    return set(connection.scalars(union(*(select(table.c.agent) for table in OWNED))))


def _names_of_format_1(connection: Connection) -> set[str]:
    return _names_in_use(connection) - set(connection.scalars(select(projects.c.id)))


def _unclaimed_by(connection: Connection, source: Source) -> tuple[str, ...]:
    """Return the names of format 1 that may be this code's.

    They are an untitled application's name, or the paths from which an agent file may have been moved.
    """
    names = sorted(_names_of_format_1(connection))
    if source.mount:
        return tuple(name for name in names if name == source.mount)
    paths = [Path(name) for name in names if Path(name).is_absolute()]
    return tuple(str(path) for path in paths if path.name == source.file.name and not path.exists())


def _may_have_become(other: Row[Any], source: Source) -> bool:
    """Return whether a project's file is gone, and could be this one: moved or renamed, and edited."""
    file = Path(other.file)
    is_alike = other.mount == source.mount and (
        file.name == source.file.name or file.parent == source.file.parent
    )
    return is_alike and not file.exists()


def possible_former_names(connection: Connection, project: Project) -> list[str]:
    """Return the names whose rows may be this project's, though nothing proves it."""
    known = connection.execute(select(projects)).all()
    sources = [Source(Path(row.file), row.mount) for row in known if row.id == project.id]
    vanished = [
        row.id for row in known for own in sources if row.id != project.id and _may_have_become(row, own)
    ]
    return [*project.unclaimed, *vanished]


def _likely_id(source: Source | str) -> str:
    return source if isinstance(source, str) else source.recorded_id() or _id_by_place(source)


def _id_by_place(source: Source) -> str:
    """Derive an id from the code's path, so that replicas which start together choose the same one."""
    return hashlib.sha256(f"{source.file}\0{source.mount}".encode(errors="replace")).hexdigest()[:16]


def _id_among(known: list[Row[Any]], source: Source, *, is_shared: bool) -> str:
    """Choose the id of some code, given the projects that the store knows.

    In the store that all of a user's projects share, a copy is a new project. In one that the operator has
    chosen, it is the next deployment of the same.
    """
    host, digest, file = socket.gethostname(), source.digest(), str(source.file)

    def is_still_elsewhere(row: Row[Any]) -> bool:
        there = Source(Path(row.file), row.mount)
        return row.file != file and there.file.exists() and there.recorded_id() == row.id

    def was_replaced(row: Row[Any]) -> bool:
        return row.has_id_file and row.host == host and row.digest != digest and not source.id_file.exists()

    recorded = source.recorded_id()
    if not is_shared and all(row.id != recorded for row in known):  # the id file may be newer than the data
        recorded = next(
            (row.id for row in known if (row.id, row.file) == (_id_by_place(source), file)), recorded
        )
    if recorded and not (is_shared and any(row.id == recorded and is_still_elsewhere(row) for row in known)):
        return recorded
    alike = [row for row in known if row.mount == source.mount]
    here = [row for row in alike if row.file == file and not (is_shared and was_replaced(row))]
    moved = [row for row in alike if digest and (row.host, row.digest) == (host, digest)]
    if len(found := here or [row for row in moved if not Path(row.file).exists()]) == 1:
        return str(found[0].id)
    return (
        secrets.token_hex(8) if any(row.id == _id_by_place(source) for row in known) else _id_by_place(source)
    )


def _register(
    connection: Connection, name: str, source: Source, known: list[Row[Any]], *, is_named: bool
) -> None:
    """Record where a project runs. If it is new, warn of any older project that it may really be."""
    place = {"file": str(source.file), "mount": source.mount}
    row = place | {"host": socket.gethostname(), "digest": source.digest()}
    has_id_file = not is_named and source.record_id(name)
    if not is_named:  # a place is one project's at a time
        connection.execute(update(projects).filter_by(**place).values(file=""))
    if connection.execute(
        update(projects).filter_by(id=name).values(**row, has_id_file=has_id_file)
    ).rowcount:
        return
    connection.execute(insert(projects).values(id=name, **row, has_id_file=has_id_file))
    for other in known:
        is_retitled = (
            other.file == place["file"] and other.mount.split(" at ")[-1] == source.mount.split(" at ")[-1]
        )
        if is_retitled or _may_have_become(other, source):
            log.warning(
                "This is a new project. If it is the one that ran at %s, run: %s",
                other.file,
                merge_command(other.id, name),
            )


def _claim_format_1(connection: Connection, project: Project, source: Source, *, is_shared: bool) -> None:
    """Give a project the rows that format 1 stored for its code, and warn of those that are in doubt.

    Format 1 knew an agent file by its path in the shared store, and by its name in any other.
    """
    former = source.mount or (str(source.file) if is_shared else source.file.name)
    if former.startswith(UNTITLED):
        mounted_alike = connection.scalars(select(projects.c.id).filter_by(mount=source.mount)).all()
        project.takes_unclaimed_work = not is_shared and len(mounted_alike) == 1
    elif former in _names_of_format_1(connection):
        log.info("What was stored as %r now belongs to the project %s.", former, project.id)
        merge(connection, former, project.id)
    project.unclaimed = _unclaimed_by(connection, source)
    for name in project.unclaimed:
        log.warning(
            "What is stored as %r may be another application's, so it is told to no caller, and neither "
            "forget nor retention deletes it. If it is this one's, run: %s",
            name,
            merge_command(name, project.id),
        )
