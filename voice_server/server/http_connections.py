"""Bounds how long, and how many, HTTP connections may keep the server waiting. Uvicorn bounds neither."""

import asyncio
import os
from typing import ClassVar

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

HEAD_SECONDS = 10
# The rest of the process's files are for calls' sockets and the store.
MOST_WAITING = min(1000, os.sysconf("SC_OPEN_MAX") // 2) if hasattr(os, "sysconf") else 250
# What is read is parsed at once, and may be all one-byte chunks or WebSocket frames.
READ_BYTES = 8 * 1024


class HttpConnection(H11Protocol):
    """A connection that is closed if a request's head does not come in time, or a refused body does not end.

    Of those that wait for their clients to send or to read, the one that has waited longest makes room.
    It is on h11 because httptools, which Uvicorn prefers, takes headers of any length.
    """

    _waiting: ClassVar[dict["HttpConnection", None]] = {}  # the oldest first
    _head_deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if hasattr(transport, "max_size"):  # a TLS transport has none
            transport.max_size = READ_BYTES
        self._review()

    def data_received(self, data: bytes) -> None:
        answered = self.cycle
        super().data_received(data)
        if self.cycle is not answered:
            self._stop_waiting()
        self._review()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._review()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._review()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._review()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stop_waiting()

    def _review(self) -> None:
        is_idle = not self.cycle or self.cycle.response_complete
        is_ours = self in self.connections  # until it is lost, or becomes a WebSocket
        if not is_ours or not (is_idle or self.conn.their_state is h11.SEND_BODY or self.flow.write_paused):
            self._stop_waiting()
            return
        if is_idle and not self._head_deadline:
            self._head_deadline = self.loop.call_later(HEAD_SECONDS, self.transport.close)
        self._waiting[self] = None
        if len(self._waiting) > MOST_WAITING:
            (oldest := next(iter(self._waiting)))._stop_waiting()
            oldest.transport.abort()

    def _stop_waiting(self) -> None:
        self._waiting.pop(self, None)
        if self._head_deadline:
            self._head_deadline.cancel()
            self._head_deadline = None
