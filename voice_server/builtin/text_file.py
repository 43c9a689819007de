"""Reads and edits a workspace's text files, keeping their encoding, line endings and mode."""

import os
import re
import secrets
import stat
from contextlib import suppress
from dataclasses import dataclass

from voice_server.text_encodings import decode
from voice_server.tools.tool import ToolError

MAX_BYTES = 2_000_000
TOO_LARGE = f"The file is too large: the limit is {MAX_BYTES // 1_000_000} MB."
NEWLINE = re.compile(r"\r\n|\r|\n")


def unix_newlines(text: str) -> str:
    """Return the text with every line ending as a newline."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


@dataclass(frozen=True)
class TextFile:
    """A file's text, with what is needed to save it as it was saved."""

    raw: str = ""  # with its own line endings
    encoding: str = "utf-8"
    mark: bytes = b""
    status: os.stat_result | None = None

    @classmethod
    def read(cls, folder: int, name: str) -> "TextFile":
        """Read a file in an open folder. Raise `ToolError` unless it is a small, ordinary text file."""
        # Without O_NONBLOCK, opening a FIFO waits for a writer.
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
        try:
            status = os.fstat(descriptor)
            if stat.S_ISDIR(status.st_mode):
                raise ToolError("That is a folder. Use list_files.")
            if not stat.S_ISREG(status.st_mode):
                raise ToolError("That is not an ordinary file.")
            with os.fdopen(descriptor, "rb", closefd=False) as file:
                data = file.read(MAX_BYTES + 1)
        finally:
            os.close(descriptor)
        if len(data) > MAX_BYTES:
            raise ToolError(TOO_LARGE)
        if found := decode(data):
            return cls(*found, status)
        raise ToolError("That is a binary file, or text that must be saved as UTF-8.")

    def with_own_newlines(self, text: str) -> str:
        """Return `text` with this file's line ending."""
        first = NEWLINE.search(self.raw)
        return unix_newlines(text).replace("\n", first[0] if first else "\n")

    def edited(self, old: str, new: str) -> str:
        """Return the file's text with the one occurrence of `old` replaced.

        The change is spliced into the raw text, so that a file with mixed line endings keeps each of them.
        """
        text, old = unix_newlines(self.raw), unix_newlines(old)
        if not old:
            raise ToolError("old is empty. Give the exact text to replace.")
        start = text.find(old)
        if start < 0:
            raise ToolError("Found 0 matches. Read the file and copy the text exactly.")
        if text.find(old, start + 1) >= 0:
            count = max(text.count(old), 2)  # `count` misses matches that overlap
            raise ToolError(f"Found {count} matches. Give more of the text around it, so that one matches.")
        start, end = self._raw_index(start), self._raw_index(start + len(old))
        return self.raw[:start] + self.with_own_newlines(new) + self.raw[end:]

    def replace(self, folder: int, name: str, raw: str) -> None:
        """Write the file atomically, so that a reader sees the old one or the new, never a part."""
        try:
            data = self.mark + raw.encode(self.encoding)
        except UnicodeEncodeError as error:
            letter = ascii(raw[error.start])
            raise ToolError(f"The file's encoding, {self.encoding}, cannot hold {letter}.") from None
        if len(data) > MAX_BYTES:
            raise ToolError(TOO_LARGE)
        if self.status and not self.status.st_mode & 0o222:
            raise ToolError("The file is read-only.")
        draft = f".draft-{secrets.token_hex(8)}"
        mode = 0o600 if self.status else 0o666
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                if self.status:
                    with suppress(OSError):
                        os.fchown(descriptor, self.status.st_uid, self.status.st_gid)
                    os.fchmod(descriptor, self.status.st_mode & 0o777)
                os.fsync(descriptor)
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft, dir_fd=folder)
            raise

    def _raw_index(self, index: int) -> int:
        for pair in re.finditer("\r\n", self.raw):
            if pair.start() >= index:
                break
            index += 1
        return index
