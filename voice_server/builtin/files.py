"""Tools to list, read and change the text files in one folder."""

import os
import threading
from itertools import islice

from voice_server.builtin.excerpt import excerpt
from voice_server.builtin.folder import existing_folder, located, open_folder
from voice_server.builtin.text_file import TextFile, clean
from voice_server.tools.tool import AnyTool, tool

MAX_ENTRIES = 10_000
_changing = threading.Lock()  # two edits at once would lose one of them


def workspace(folder: str | os.PathLike[str], *, write: bool = False) -> list[AnyTool]:
    """`list_files` and `read_file`, and with `write` also `write_file` and `edit_file`."""
    root = existing_folder(folder)

    @tool
    def list_files(path: str = ".", offset: int = 0) -> str:
        """List the files in a folder of the workspace."""
        with located(root, "." if path == "/" else path) as (parent, name):
            descriptor = open_folder(name, parent)
            try:
                with os.scandir(descriptor) as entries:
                    names = sorted(map(_shown, islice(entries, MAX_ENTRIES + 1)))
            finally:
                os.close(descriptor)
        if len(names) > MAX_ENTRIES:
            names = [f"[Only {MAX_ENTRIES} entries are listed.]", *names[:MAX_ENTRIES]]
        return excerpt("\n".join(names), offset)

    @tool
    def read_file(path: str, offset: int = 0) -> str:
        """Read a text file in the workspace."""
        with located(root, path) as (parent, name):
            return excerpt(clean(TextFile.read(parent, name).raw), offset)

    @tool
    def write_file(path: str, text: str) -> str:
        """Create a text file, or replace all of its text."""
        with _changing, located(root, path, create=True) as (parent, name):
            try:
                file = TextFile.read(parent, name)
            except FileNotFoundError:
                file = TextFile()
            file.replace(parent, name, file.with_own_newlines(text))
        return f"Wrote {path}."

    @tool
    def edit_file(path: str, old: str, new: str) -> str:
        """Replace the exact text `old`, which must occur once in the file, with `new`."""
        with _changing, located(root, path) as (parent, name):
            file = TextFile.read(parent, name)
            file.replace(parent, name, file.edited(old, new))
        return f"Edited {path}."

    return [list_files, read_file, write_file, edit_file] if write else [list_files, read_file]


def _shown(entry: os.DirEntry[str]) -> str:
    name = os.fsencode(entry.name).decode(errors="replace")
    return f"{name}/" if entry.is_dir(follow_symlinks=False) else name
