"""Replaces aioice's candidate gathering, which cannot choose an address or port and never uses loopback."""

import asyncio
import socket
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass

from aioice import Candidate, ice
from aioice.candidate import candidate_foundation, candidate_priority

from voice_server.transports.ports import bound_socket

from . import liveness

LOOPBACK = "127.0.0.1"
ICE_SERVER_SECONDS = 1  # a silent STUN or TURN server delays the answer by this much


@dataclass(frozen=True)
class MediaBinding:
    """The local address and ports on which audio may arrive, and the public address that maps to them."""

    address: str | None = None  # otherwise on every interface
    ports: tuple[int, int] | None = None
    public_address: str | None = None  # that a 1:1 NAT maps to those


media_binding: ContextVar[MediaBinding | None] = ContextVar("media_binding", default=None)
_their_gathering = ice.Connection.get_component_candidates


async def _gather(
    self: ice.Connection, component: int, addresses: list[str], timeout: int = 5
) -> list[Candidate]:
    if not (where := media_binding.get()):  # an application that we are mounted in has its own use for aioice
        return await _their_gathering(self, component, addresses, timeout)
    liveness.checked.add(self)
    listeners = []
    if self._transport_policy is ice.TransportPolicy.ALL:
        for address in [where.address] if where.address else [*addresses, LOOPBACK]:
            with suppress(OSError):
                listeners.append(await _listen(self, component, bound_socket(address, where.ports)))
    found = [each.local_candidate for each in listeners if each.local_candidate]
    relaying = asyncio.create_task(_their_gathering(self, component, [], ICE_SERVER_SECONDS))
    if public := where.public_address:
        like = [each for each in found if (":" in each.host) == (":" in public)]
        usable = [each for each in like if each.host != LOOPBACK] or like
        found += [_candidate("srflx", component, public, each.port, each) for each in usable]
    elif server := self.stun_server:
        asking = [
            asyncio.wait_for(ice.server_reflexive_candidate(listener, server), ICE_SERVER_SECONDS)
            for listener, own in zip(listeners, found, strict=True)
            if ":" not in own.host and (where.address or own.host != LOOPBACK)
        ]
        answers = await asyncio.gather(*asking, return_exceptions=True)
        found += [answer[0] for answer in answers if isinstance(answer, tuple)]
    return found + await relaying


async def _listen(connection: ice.Connection, component: int, udp: socket.socket) -> ice.StunProtocol:
    loop = asyncio.get_running_loop()
    _, listener = await loop.create_datagram_endpoint(lambda: ice.StunProtocol(connection), sock=udp)
    listener.local_candidate = _candidate("host", component, *udp.getsockname()[:2])
    connection._protocols.append(listener)
    return listener


def _candidate(kind: str, component: int, host: str, port: int, base: Candidate | None = None) -> Candidate:
    foundation = candidate_foundation(kind, "udp", base.host if base else host)
    related = (base.host, base.port) if base else (None, None)
    priority = candidate_priority(component, kind)
    return Candidate(foundation, component, "udp", priority, host, port, kind, *related)


ice.Connection.get_component_candidates = _gather  # type: ignore[method-assign]
