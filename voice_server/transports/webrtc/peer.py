"""Peer connections that contact nobody unasked."""

import ipaddress
from collections.abc import Mapping, Sequence
from typing import Any

from aiortc import (
    RTCBundlePolicy,
    RTCConfiguration,
    RTCIceServer,
    RTCIceTransportPolicy,
    RTCPeerConnection,
    RTCSessionDescription,
)

from voice_server.errors import VoiceServerError

from .candidates import LOOPBACK, Reach, reach


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def new_peer(ice_servers: Sequence[Mapping[str, Any]] = (), *, relayed: bool = False) -> RTCPeerConnection:
    servers = [RTCIceServer(**each) for each in ice_servers]  # None would mean Google's
    policy = RTCIceTransportPolicy.RELAY if relayed else RTCIceTransportPolicy.ALL
    return RTCPeerConnection(RTCConfiguration(servers, policy, RTCBundlePolicy.MAX_BUNDLE))


async def gather(
    peer: RTCPeerConnection,
    description: RTCSessionDescription,
    address: str | None,
    ports: tuple[int, int] | None = None,
    public_address: str | None = None,
) -> str:
    """Sets the local description, with candidates on `address` or else on every interface."""
    token = reach.set(Reach(address, ports, public_address))
    try:
        await peer.setLocalDescription(description)
    finally:
        reach.reset(token)
    if "a=candidate" not in peer.localDescription.sdp:
        raise VoiceServerError(f"The media address {address or LOOPBACK} is not an address of this machine.")
    return peer.localDescription.sdp
