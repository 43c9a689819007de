"""How often one client may try to start a call."""

import ipaddress
import math

from fastapi import HTTPException

from voice_server.transports.sockets import Allowance

MOST_CLIENTS = 10_000  # then the one that has been quiet longest is forgotten


class Throttle:
    def __init__(self, per_minute: int) -> None:
        self._per_minute = per_minute
        self._clients: dict[str, Allowance] = {}

    def spend(self, address: str) -> None:
        allowance = self._clients.pop(client := _client_at(address), None)
        self._clients[client] = allowance = allowance or Allowance(self._per_minute / 60, self._per_minute)
        if len(self._clients) > MOST_CLIENTS:
            del self._clients[next(iter(self._clients))]
        if not allowance.spend():
            raise HTTPException(
                429,
                f"This client is past its limit of {self._per_minute} offers a minute (offers_per_minute).",
                {"Retry-After": str(math.ceil(60 / self._per_minute))},
            )


def _client_at(address: str) -> str:
    """One IPv6 subscriber has a whole network of addresses."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or int(parsed) >> 64)
