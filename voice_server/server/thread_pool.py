"""The event loop's default pool of threads, for a process that is the server's own."""

import asyncio
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class _Pool(ThreadPoolExecutor):
    """A pool that leaves the looking up of host names to other threads, one for each name.

    A lookup cannot be cancelled, and takes many seconds while a name server is down. A few calls that try a
    provider would then fill the pool, in which other calls' dictation and recordings are worked on.
    """

    def __init__(self) -> None:
        super().__init__(thread_name_prefix="asyncio")
        self._lookups: dict[tuple[Any, ...], Future[Any]] = {}  # those under way, by their arguments

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        if function not in (socket.getaddrinfo, socket.gethostbyname) or keywords:
            return super().submit(function, *arguments, **keywords)
        if not (lookup := self._lookups.get(key := (function, *arguments))):
            lookup = self._lookups[key] = Future()
            lookup.set_running_or_notify_cancel()  # so that one who gives up does not cancel it for the rest
            threading.Thread(target=self._look_up, args=key, name="name lookup", daemon=True).start()
        return lookup

    def _look_up(self, function: Callable[..., Any], *arguments: Any) -> None:
        try:
            found = function(*arguments)
        except Exception as error:
            self._lookups.pop((function, *arguments)).set_exception(error)
        else:
            self._lookups.pop((function, *arguments)).set_result(found)


def keep_name_lookups_apart() -> None:
    """Give the running loop a default pool in which no host name is looked up."""
    asyncio.get_running_loop().set_default_executor(_Pool())
