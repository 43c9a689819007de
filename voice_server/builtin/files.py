"""Tools to list, read and change the text files in one folder."""

import asyncio
import os
import threading
from itertools import islice

from voice_server.builtin.layers import Layers, existing_folder, layers_for
from voice_server.builtin.merged_folder import located
from voice_server.builtin.output import excerpt
from voice_server.builtin.text_file import TextFile, unix_newlines
from voice_server.tools.context import TaskContext
from voice_server.tools.tool import AnyTool, tool

MAX_ENTRIES = 10_000
_changing = threading.Lock()  # two edits at once would lose one of them


def workspace(folder: str | os.PathLike[str], *, write: bool = False, shared: bool = False) -> list[AnyTool]:
    """Return `list_files` and `read_file`, and with `write` also `write_file` and `edit_file`.

    A caller's changes are that caller's alone. With `shared` they are made in `folder`, for everyone.
    """
    root = existing_folder(folder)

    @tool(read_only=True)
    async def list_files(ctx: TaskContext, path: str = ".", offset: int = 0) -> str:
        """List the files in a folder of the workspace."""
        layers = await layers_for(ctx, root, shared=shared, writes=False)
        return excerpt(await asyncio.to_thread(_listing, layers, "." if path == "/" else path), offset)

    @tool(read_only=True)
    async def read_file(ctx: TaskContext, path: str, offset: int = 0) -> str:
        """Read a text file in the workspace."""
        layers = await layers_for(ctx, root, shared=shared, writes=False)
        return excerpt(unix_newlines((await asyncio.to_thread(_read, layers, path)).raw), offset)

    @tool
    async def write_file(ctx: TaskContext, path: str, text: str) -> str:
        """Create a text file, or replace all of its text."""
        await asyncio.to_thread(_write, await layers_for(ctx, root, shared=shared, writes=True), path, text)
        return f"Wrote {path}."

    @tool
    async def edit_file(ctx: TaskContext, path: str, old: str, new: str) -> str:
        """Replace the exact text `old`, which must occur once in the file, with `new`."""
        layers = await layers_for(ctx, root, shared=shared, writes=True)
        await asyncio.to_thread(_edit, layers, path, old, new)
        return f"Edited {path}."

    return [list_files, read_file, write_file, edit_file] if write else [list_files, read_file]


def _listing(layers: Layers, path: str) -> str:
    with located(layers, path) as (parent, name):
        found = islice(parent.enter(name).names(), MAX_ENTRIES + 1)
        names = sorted(os.fsencode(each).decode(errors="replace") for each in found)
    if len(names) > MAX_ENTRIES:
        names = [f"[Only {MAX_ENTRIES} entries are listed.]", *names[:MAX_ENTRIES]]
    return "\n".join(names)


def _read(layers: Layers, path: str) -> TextFile:
    with located(layers, path) as (parent, name):
        return TextFile.read(parent.holder_of(name), name)


def _write(layers: Layers, path: str, text: str) -> None:
    with _changing, located(layers, path, create=True) as (parent, name):
        try:
            file = TextFile.read(parent.holder_of(name), name)
        except FileNotFoundError:
            file = TextFile()
        file.replace(parent.layers[0], name, file.with_own_newlines(text))


def _edit(layers: Layers, path: str, old: str, new: str) -> None:
    with _changing:
        text = (file := _read(layers, path)).edited(old, new)
        with located(layers, path, create=True) as (parent, name):
            file.replace(parent.layers[0], name, text)
