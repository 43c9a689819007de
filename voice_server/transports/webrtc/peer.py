"""Peer connections that contact nobody unasked, and can use loopback."""

import ipaddress
from contextvars import ContextVar

import aioice.ice
from aiortc import (
    RTCBundlePolicy,
    RTCConfiguration,
    RTCIceServer,
    RTCPeerConnection,
    RTCSessionDescription,
)

from voice_server.errors import VoiceServerError

LOOPBACK = "127.0.0.1"

_media_address: ContextVar[str | None] = ContextVar("media_address", default=None)
_other_addresses = aioice.ice.get_host_addresses


def _host_addresses(use_ipv4: bool, use_ipv6: bool) -> list[str]:
    chosen = _media_address.get()
    return [chosen] if chosen else [*_other_addresses(use_ipv4, use_ipv6), LOOPBACK]


# aioice has no setting for this, and never offers loopback.
aioice.ice.get_host_addresses = _host_addresses


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def new_peer(stun_url: str | None = None) -> RTCPeerConnection:
    servers = [RTCIceServer(stun_url)] if stun_url else []  # None would mean Google's
    return RTCPeerConnection(RTCConfiguration(iceServers=servers, bundlePolicy=RTCBundlePolicy.MAX_BUNDLE))


async def gather(peer: RTCPeerConnection, description: RTCSessionDescription, address: str | None) -> str:
    """Sets the local description, with candidates on `address` or else on every interface."""
    token = _media_address.set(address)
    try:
        await peer.setLocalDescription(description)
    finally:
        _media_address.reset(token)
    if "a=candidate" not in peer.localDescription.sdp:
        raise VoiceServerError(f"The media address {address or LOOPBACK} is not an address of this machine.")
    return peer.localDescription.sdp
