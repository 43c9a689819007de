"""Decides which addresses may send SIP, and resolves host names."""

import asyncio
import ipaddress
import re
import socket
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from voice_server.errors import VoiceServerError

DEFAULT_PORT = 5060
RESOLVE_EVERY_SECONDS = 60
HOST = re.compile(r"([\w-]+\.)*[A-Za-z][\w-]*", re.ASCII)


class Peers:
    """The addresses that SIP is accepted from: the configured ones, and those being dialled."""

    def __init__(self, entries: Sequence[str], own_address: str) -> None:
        self.dialled: Counter[str] = Counter()  # these too, for as long as their calls last
        self._family = socket.AF_INET6 if ":" in own_address else socket.AF_INET
        self._networks: list[ipaddress.IPv4Network | ipaddress.IPv6Network] = []
        self._hosts: dict[str, list[str]] = {}
        for entry in entries:
            try:
                self._networks.append(ipaddress.ip_network(entry, strict=False))
            except ValueError:
                if not HOST.fullmatch(entry):
                    raise VoiceServerError(f"sip_peers: {entry} is no address, network or host.") from None
                self._hosts[entry] = []

    def __contains__(self, address: str) -> bool:
        if self.dialled[address] or any(address in found for found in self._hosts.values()):
            return True
        return any(ipaddress.ip_address(address) in network for network in self._networks)

    async def locate(self, place: str) -> tuple[str, int]:
        """Return the address and port of `place`, which is HOST or HOST:PORT, or raise `OSError`."""
        host, _, port = place.partition(":")
        return (await self._resolve(host))[0], int(port or DEFAULT_PORT)

    async def keep_resolved(self) -> None:
        while True:
            for host in self._hosts:
                with suppress(OSError):  # the last answer stands
                    await self._resolve(host)
            await asyncio.sleep(RESOLVE_EVERY_SECONDS)

    async def _resolve(self, host: str) -> list[str]:
        loop = asyncio.get_running_loop()
        try:
            found = await loop.getaddrinfo(host, None, family=self._family, type=socket.SOCK_DGRAM)
        except UnicodeError:
            raise OSError(f"{host} is not a host's name") from None
        addresses = [str(entry[4][0]) for entry in found]
        if host in self._hosts:
            self._hosts[host] = addresses
        return addresses
