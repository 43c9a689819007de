"""Reads lines from standard input without blocking the event loop or the exit."""

import os
import sys

from voice_server.tools.threads import in_thread

LONGEST_LINE = 1024 * 1024


def at_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def discard_typed_ahead() -> None:
    """Drop unread input, so that a second "y" does not answer a question that has not been shown."""
    if at_terminal() and sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


async def read_line() -> str | None:
    """Return the next line, or None at the end of the input."""
    line = await in_thread(_raw_line) if sys.stdin else b""
    return line.decode("utf-8-sig", errors="replace").strip() if line else None


def _raw_line() -> bytes:
    """Read a line unbuffered. A thread that waits in Python's own buffer aborts the interpreter at exit."""
    line = bytearray()
    while len(line) < LONGEST_LINE and not line.endswith(b"\n") and (byte := os.read(sys.stdin.fileno(), 1)):
        line += byte
    return bytes(line)
