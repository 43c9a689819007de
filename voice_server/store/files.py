"""Recordings and callers' folders. Each lies in one machine's `data_dir`, and the database lists them all."""

import asyncio
import os
import shutil
import socket
import stat
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import Connection, Select, delete, insert, select, update

from voice_server.store.batches import batches, run_and_pause
from voice_server.store.database import Database
from voice_server.store.projects import Project
from voice_server.store.recordings import recording_path
from voice_server.store.records import new_id
from voice_server.store.schema import calls, files

NODE_FILE = "node-id"


@dataclass(frozen=True)
class Owner:
    """The caller, call or task that a folder belongs to."""

    key: str
    caller: str | None
    call_id: str | None
    metadata: dict[str, Any]
    former: str | None = None  # the key that they had before they were proved


class Files:
    """One project's files on this machine."""

    def __init__(self, database: Database, data_dir: Path, project: Project) -> None:
        self._database, self._data_dir, self._project = database, data_dir, project
        self._moving = threading.Lock()

    def list_recordings(self, connection: Connection, call_ids: Sequence[str]) -> None:
        """Add some calls' recordings to the files table, unless they are in it."""
        for call in connection.execute(_unlisted_calls().where(calls.c.id.in_(call_ids))).all():
            path = recording_path(Path(), call.id).as_posix()
            self._insert(connection, path, agent=call.agent, caller=call.caller, call_id=call.id)

    async def list_unlisted_recordings(self) -> None:
        """Add every recording on this machine that is not in the files table, as format 1's are not."""
        here = await asyncio.to_thread(
            lambda: {path.stem for path in self._data_dir.glob("recordings/*.wav")}
        )
        if not here:
            return
        ids = await self._database.read(
            lambda connection: [call.id for call in connection.execute(_unlisted_calls()) if call.id in here]
        )
        for batch in batches(ids):
            await run_and_pause(self._database, partial(self.list_recordings, call_ids=batch))

    async def has_folder(self, owner: Owner) -> bool:
        """Return whether an owner has a folder on any machine."""
        theirs = files.c.owner.in_([owner.key, owner.former or owner.key]), ~files.c.to_delete
        query = select(files.c.path).where(*theirs).filter_by(agent=self._project.id)
        return await self._database.read(lambda connection: connection.scalar(query) is not None)

    async def folder(self, owner: Owner) -> Path:
        """Return an owner's folder on this machine, making it if need be.

        What they wrote under their former key is moved into it.
        """

        def find(connection: Connection) -> tuple[str, str | None]:
            here = files.c.node == _node_of(self._data_dir), ~files.c.to_delete
            own = select(files.c.path).where(*here).filter_by(agent=self._project.id)
            if path := connection.scalar(own.filter_by(owner=owner.key)):
                connection.execute(update(files).filter_by(path=path).values(seen=self._database.now()))
            else:
                whose = vars(owner) | {
                    "owner": owner.key,
                    "caller": self._project.stored_caller(owner.caller),
                }
                del whose["key"], whose["former"]
                self._insert(connection, path := f"callers/{new_id()}", agent=self._project.id, **whose)
            return str(path), owner.former and connection.scalar(own.filter_by(owner=owner.former))

        def make(folder: Path, earlier: str | None) -> None:
            folder.parent.mkdir(0o700, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
            if earlier:
                with self._moving, suppress(FileNotFoundError):
                    _move_contents(self._data_dir / earlier, folder)

        path, earlier = await self._database.run(find)
        await asyncio.to_thread(make, self._data_dir / path, earlier)  # a caller chooses how much is moved
        if earlier:
            marking = update(files).filter_by(path=earlier).values(to_delete=True)
            await self._database.run(lambda connection: connection.execute(marking))
        return self._data_dir / path

    def _insert(self, connection: Connection, path: str, **whose: object) -> None:
        place = {"node": _node_of(self._data_dir), "path": path, "host": socket.gethostname()}
        connection.execute(insert(files).values(**place, **whose, seen=self._database.now(), to_delete=False))


async def delete_marked(database: Database, data_dir: Path) -> None:
    """Delete this machine's files that any machine has marked. One that cannot be deleted stays marked."""
    query = select(files.c.node, files.c.path).where(files.c.to_delete)
    if not (marked := await database.read(lambda connection: connection.execute(query).all())):
        return

    def remove() -> list[str]:
        node, gone = _node_of(data_dir) if data_dir.is_dir() else None, []
        for row in marked:
            with suppress(OSError):
                if row.node == node or (data_dir / row.path).exists():
                    _remove(data_dir / row.path)
                    gone.append(row.path)
        return gone

    def unlist(paths: Sequence[str], connection: Connection) -> None:
        connection.execute(delete(files).where(files.c.path.in_(paths)))

    for batch in batches(await asyncio.to_thread(remove)):
        await run_and_pause(database, partial(unlist, batch))


def _unlisted_calls() -> Select[Any]:
    # Not `owner IS NULL`: that is true of every recording, and SQLite might search by its index.
    listed = select(files.c.path).where(files.c.call_id == calls.c.id, files.c.path.startswith("recordings/"))
    return select(calls.c.id, calls.c.agent, calls.c.caller).where(~listed.exists())


def _node_of(data_dir: Path) -> str:
    """Return the id of a data folder. The host's name will not do: it changes with each new container."""
    data_dir.mkdir(0o700, parents=True, exist_ok=True)
    with FileLock(data_dir / f"{NODE_FILE}.lock", mode=0o600):
        (path := data_dir / NODE_FILE).touch(0o600)
        if not path.read_text():
            path.write_text(new_id())
        return path.read_text().strip()


def _remove(path: Path) -> None:
    if not path.is_dir():
        path.unlink(missing_ok=True)
        return
    for parent, folders, _ in os.walk(path):  # a caller's code may have locked one
        for folder in (Path(parent, name) for name in folders):
            if not folder.is_symlink():
                folder.chmod(0o700)
    shutil.rmtree(path)


def _move_contents(source: Path, target: Path) -> None:
    """Merge one folder into another, following no link, since a caller's code can make them."""

    def move(old: str | Path, new: str | Path, old_parent: int | None, new_parent: int | None) -> None:
        flags = os.O_DIRECTORY | os.O_NOFOLLOW
        old_fd, new_fd = os.open(old, flags, dir_fd=old_parent), os.open(new, flags, dir_fd=new_parent)
        try:
            taken = {entry.name for entry in os.scandir(new_fd)}
            for name in [entry.name for entry in os.scandir(old_fd)]:
                if name in taken and _is_folder(name, new_fd):
                    if _is_folder(name, old_fd):
                        move(name, name, old_fd, new_fd)
                        continue
                    shutil.rmtree(name, dir_fd=new_fd)
                elif name in taken:
                    os.unlink(name, dir_fd=new_fd)
                os.rename(name, name, src_dir_fd=old_fd, dst_dir_fd=new_fd)
        finally:
            os.close(old_fd)
            os.close(new_fd)

    move(source, target, None, None)


def _is_folder(name: str, parent: int) -> bool:
    return stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode)
