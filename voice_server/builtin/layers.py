"""Which folders make up the files that one caller sees: the author's, and over it the caller's own."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from voice_server.errors import VoiceServerError
from voice_server.store.project_file import ID_FILE
from voice_server.tools.context import TaskContext


@dataclass(frozen=True)
class Layers:
    author: Path
    own: Path | None = None  # without it, changes go to the author's folder
    data_dir: Path | None = None

    @property
    def written(self) -> Path:
        return self.own or self.author

    def hidden(self) -> list[Path]:
        """The server's own files inside the author's folder, relative to it. It reads every folder there."""
        found = []
        for place, folders, files in os.walk(self.author):
            if (here := Path(place)) == self.data_dir:
                found.append(here)
                folders.clear()
            elif ID_FILE in files:
                found.append(here / ID_FILE)
        return [path.relative_to(self.author) for path in found]


async def layers_for(ctx: TaskContext, author: Path, *, shared: bool, writes: bool) -> Layers:
    """Asked at each use, because a caller's private folder can move or be deleted."""
    if (data_dir := ctx.data_dir.resolve()) == author:
        raise VoiceServerError("The workspace is data_dir itself. Give each a folder of its own.")
    if shared or not (writes or await ctx.has_private_folder()):
        return Layers(author, None, data_dir)
    own = (await ctx.private_folder()).absolute() / f"workspace-{_key(author)}"
    if writes:
        own.mkdir(0o700, exist_ok=True)
    return Layers(author, own if writes or own.is_dir() else None, data_dir)


def _key(author: Path) -> str:
    """Inside a project it stays the same when the project moves."""
    project = next((root for root in (author, *author.parents) if os.path.lexists(root / ID_FILE)), None)
    return hashlib.sha256(os.fsencode(author.relative_to(project) if project else author)).hexdigest()[:16]
