"""A program that copies an MCP server's messages, one to a line, and shortens those that are too long.

The SDK parses a message in one step, in which no other thread runs, so a long one would hold up audio.
With a command as its arguments it starts that and reads its output, and else it reads its own input.
It imports only the standard library, in order to start at once.
"""

import json
import signal
import subprocess
import sys
from typing import IO, Any

LONG_BYTES = 500_000
MOST_BYTES = 256 * 2**20
KEPT_CHARACTERS = 100_000  # of a result's blocks, and as many of its structured content
FEW = 100  # so many characters of a text, or fields of an object, are always kept, to fit its schema


class _Shortener:
    def __init__(self) -> None:
        self._room = KEPT_CHARACTERS

    def start_of(self, value: Any) -> Any:
        self._room -= 4
        if isinstance(value, str):
            value = value[: max(self._room, FEW)]
            self._room -= len(value)
        elif isinstance(value, list):
            return [self.start_of(item) for at, item in enumerate(value) if not at or self._room > 0]
        elif isinstance(value, dict):
            fields = enumerate(value.items())
            return {self.start_of(k): self.start_of(v) for at, (k, v) in fields if at < FEW or self._room > 0}
        return value


def shortened(line: bytes) -> bytes:
    """Return a line with a shorter tool's result, error or notification in it. Others stay whole."""
    if len(line) <= LONG_BYTES:
        return line
    start = line.find(b"{")  # an event's line begins with "data:"
    try:
        message = json.loads(line[start:].decode(errors="replace"))
        if "result" not in message:
            message = _Shortener().start_of(message)
        else:
            for block in message["result"]["content"]:  # no model is given their pictures or sound
                content = block.get("resource", block)
                content.update(dict.fromkeys(content.keys() & {"data", "blob"}, ""))
            message["result"] = {key: _Shortener().start_of(part) for key, part in message["result"].items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return line
    return line[:start] + json.dumps(message).encode() + b"\n"


def _copy(source: IO[bytes]) -> None:
    while line := source.readline(MOST_BYTES):
        if len(line) == MOST_BYTES:
            sys.exit(f"An MCP server has sent a message of over {MOST_BYTES // 2**20} MiB.")
        sys.stdout.buffer.write(shortened(line))
        sys.stdout.buffer.flush()


def main(command: list[str]) -> None:
    if not command:
        return _copy(sys.stdin.buffer)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        assert server.stdout
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the server gets it too, and this ends with that
        try:
            _copy(server.stdout)
        except BaseException:
            server.kill()
            raise


if __name__ == "__main__":
    main(sys.argv[1:])
