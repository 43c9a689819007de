"""Finds the folders that make up one caller's workspace: the author's, and over it the caller's own."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from voice_server.errors import VoiceServerError
from voice_server.store.project_file import ID_FILE
from voice_server.tools.context import TaskContext

MOUNT = "/workspace"  # where the sandbox shows the folder, so a model may copy such a path from its output


@dataclass(frozen=True)
class Layers:
    """The folders that one caller's workspace is merged from."""

    author: Path
    own: Path | None = None  # without it, changes go to the author's folder
    data_dir: Path | None = None

    @property
    def written(self) -> Path:
        """The folder that changes go to."""
        return self.own or self.author

    def hidden(self) -> list[Path]:
        """Return the server's own files inside the author's folder, relative to it. This walks all of it."""
        found = []
        for place, folders, files in os.walk(self.author):
            if (here := Path(place)) == self.data_dir:
                found.append(here)
                folders.clear()
            elif ID_FILE in files:
                found.append(here / ID_FILE)
        return [path.relative_to(self.author) for path in found]


async def layers_for(ctx: TaskContext, author: Path, *, shared: bool, writes: bool) -> Layers:
    """Return the layers of a task's caller.

    Call it at each use, because a caller's private folder can move or be deleted.
    """
    if (data_dir := ctx.data_dir.resolve()) == author:
        raise VoiceServerError("The workspace is data_dir itself. Give each a folder of its own.")
    if shared or not (writes or await ctx.has_private_folder()):
        return Layers(author, None, data_dir)
    own = (await ctx.private_folder()).absolute() / f"workspace-{_key(author)}"
    if writes:
        own.mkdir(0o700, exist_ok=True)
    return Layers(author, own if writes or own.is_dir() else None, data_dir)


def _key(author: Path) -> str:
    """Return an id for the author's folder. Inside a project, it stays the same when the project moves."""
    project = next((root for root in (author, *author.parents) if os.path.lexists(root / ID_FILE)), None)
    return hashlib.sha256(os.fsencode(author.relative_to(project) if project else author)).hexdigest()[:16]


def existing_folder(folder: str | os.PathLike[str]) -> Path:
    """Resolve the folder that an author gave to a tool, and refuse one that does not exist."""
    path = Path(folder).expanduser().resolve()
    if not path.is_dir():
        raise VoiceServerError(f"The workspace {path} is not a folder. Create it first.")
    return path


def open_folder(name: str | Path, inside: int | None = None) -> int:
    """Open a folder without following a link, and return its descriptor."""
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=inside)
