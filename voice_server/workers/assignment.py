"""What the parent process tells a worker, over a pair of sockets.

It sends an `Assignment`, and later single-byte orders. The worker answers with one line of JSON, which has
`url` once it is ready or `error` if it could not start.
"""

import pickle
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from voice_server.cores import usable_cores
from voice_server.engines.scheduler import MOST_THREADS
from voice_server.errors import VoiceServerError
from voice_server.settings import Settings

DRAIN, HANG_UP, HURRY = b"d", b"u", b"h"  # HURRY hangs up, and also abandons running actions
LENGTH_BYTES = 4


@dataclass(frozen=True)
class Assignment:
    """All that a worker needs to start. It holds secrets, and so does not go on a command line."""

    agent_file: Path | None
    settings: Settings  # with its own share of threads and calls
    tag: str
    tags: Sequence[str]  # of all the workers
    folder: Path  # for their sockets and metrics; only this user can enter it
    listener: int  # the descriptor of the shared socket
    import_path: Sequence[str]

    def encode(self) -> bytes:
        pickled = pickle.dumps(self)
        return len(pickled).to_bytes(LENGTH_BYTES) + pickled

    @staticmethod
    def read(parent: socket.socket) -> "Assignment":
        length = int.from_bytes(parent.recv(LENGTH_BYTES, socket.MSG_WAITALL))
        assignment: Assignment = pickle.loads(parent.recv(length, socket.MSG_WAITALL))
        assignment.settings.model_post_init(None)  # unpickling does not register the secrets for redaction
        return assignment


def share_of(settings: Settings, index: int) -> Settings:
    """Return the settings of one worker. The workers' shares of `max_calls` add up to it exactly."""
    workers, calls = settings.workers, settings.max_calls
    threads = settings.threads or min(usable_cores(), MOST_THREADS * workers)
    shares = {"threads": max(threads // workers, 1), "max_calls": calls and len(range(index, calls, workers))}
    return settings.model_copy(update=shares)


def check_workers(settings: Settings, *, reload: bool = False) -> None:
    """Raise if there are several workers, and something is asked for that cannot work with them."""
    if settings.workers == 1:
        return
    if not hasattr(socket, "AF_UNIX"):
        raise VoiceServerError("Several workers need Unix sockets, which this system lacks.")
    if settings.sip_port:
        raise VoiceServerError("SIP needs a single worker, since one process holds its port and its dialogs.")
    if reload:
        raise VoiceServerError("--reload needs a single worker.")
    if settings.max_calls and settings.max_calls < settings.workers:
        raise VoiceServerError(
            "max_calls is for the whole server, and must be at least the number of workers."
        )
