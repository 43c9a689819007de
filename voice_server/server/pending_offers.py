"""Keeps the calls whose WebRTC offers have been answered, and whose audio has not connected yet."""

import ipaddress
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from fastapi.requests import HTTPConnection

from voice_server.call.call import Call
from voice_server.call.inputs import HangUp
from voice_server.errors import Unavailable
from voice_server.journal.events import CallConnected, CallEnded, Event

FEWEST_FOR_A_CLIENT = 8
CLIENTS_AT_THEIR_LIMIT = 2  # whose offers fill the server's bound
FRESH_SECONDS = 2  # within which a real caller connects
DISPLACED = "Audio had not connected, and newer offers took this one's place."


class PendingOffers:
    """The offers that wait to connect. They hold no slot, so each needs a free one when it does connect.

    A client's own fresh offers do count against it, so that a back end which passes on more than there is
    room for is refused at once. It may have as many pending as the server takes calls. Past a bound, an old
    offer is dropped and not the new one refused, since the new one is likelier to be a real caller's.

    Args:
        limit: Returns the number of calls that the server takes.
        refusal: Returns why no call is taken beside those that are connected and so many more, or None.
    """

    def __init__(self, limit: Callable[[], int], refusal: Callable[[int], str | None]) -> None:
        self._limit, self._refusal = limit, refusal
        self._clients: dict[Call, str] = {}  # the oldest first

    def __len__(self) -> int:
        return len(self._clients)

    @contextmanager
    def answering(self, call: Call, request: HTTPConnection) -> Iterator[None]:
        """Count a new call as pending until it connects or ends, or the block raises. Raise `Unavailable`."""
        client = client_at(request.client.host if request.client else "")
        fresh = sum(maker == client and each.now() < FRESH_SECONDS for each, maker in self._clients.items())
        self._clients[call] = client
        try:
            if refusal := self._refusal(fresh):
                raise Unavailable(refusal)
            call.subscribe(partial(self._follow, call))
            self._drop_excess()
            yield
        except BaseException:
            self._clients.pop(call, None)
            raise

    def _drop_excess(self) -> None:
        """Drop the oldest offer of the client that has the most, if a bound has been passed."""
        most = max(self._limit(), FEWEST_FOR_A_CLIENT)
        ((busiest, count),) = Counter(self._clients.values()).most_common(1)
        if count > most or len(self) > CLIENTS_AT_THEIR_LIMIT * most:
            next(call for call, client in self._clients.items() if client == busiest).send(HangUp(DISPLACED))

    def _follow(self, call: Call, event: Event) -> None:
        if isinstance(event, CallConnected | CallEnded) and call in self._clients:
            refusal = not call.ended and self._refusal(0)
            del self._clients[call]
            if refusal:
                call.send(HangUp(refusal))


def client_at(address: str) -> str:
    """Return the key that an address is limited under. For IPv6 it is the /64, which one subscriber holds."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or int(parsed) >> 64)
