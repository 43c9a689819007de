"""Creates peer connections, which contact only the STUN and TURN servers that they are given."""

import base64
import hmac
import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Any

from aiortc import (
    RTCBundlePolicy,
    RTCConfiguration,
    RTCDtlsTransport,
    RTCIceServer,
    RTCIceTransportPolicy,
    RTCPeerConnection,
    RTCSessionDescription,
)

from voice_server.errors import VoiceServerError
from voice_server.settings import Settings

from .candidates import LOOPBACK, MediaBinding, media_binding
from .media import divert

CREDENTIAL_SECONDS = 3600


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
    """Set the local description and return its SDP, with candidates on `address` or on every interface."""
    token = media_binding.set(MediaBinding(address, ports, public_address))
    try:
        await peer.setLocalDescription(description)
    finally:
        media_binding.reset(token)
    if "a=candidate" not in peer.localDescription.sdp:
        raise VoiceServerError(f"The media address {address or LOOPBACK} is not an address of this machine.")
    return peer.localDescription.sdp


async def close(peer: RTCPeerConnection) -> None:
    """Close a peer, and take off the callbacks by which its parts would keep each other and their call."""
    await peer.close()
    if peer.sctp:
        vars(peer.sctp).pop("_receive_data_chunk", None)  # see `limit_reassembly`
    for transceiver in peer.getTransceivers():
        divert(transceiver.receiver)
        transceiver.sender.replaceTrack(None)
        transceiver.receiver.transport.remove_all_listeners()
        transceiver.receiver.transport.transport.remove_all_listeners()


def has_lost_contact(transport: RTCDtlsTransport) -> bool:
    """Return whether a transport has just closed because ICE's checks went unanswered, and not by a goodbye.

    No state of aiortc's tells the two apart.
    """
    return transport.transport._connection._closing


def ice_servers(settings: Settings) -> list[dict[str, Any]]:
    """Return the configured STUN and TURN servers, in the form that a browser takes.

    TURN's credentials are those of coturn's `use-auth-secret`: an expiry, signed with a shared secret.
    """
    servers: list[dict[str, Any]] = [{"urls": [settings.stun_url]}] if settings.stun_url else []
    if settings.turn_url and settings.turn_secret:
        name = f"{int(time.time()) + CREDENTIAL_SECONDS}:{secrets.token_hex(8)}"
        signature = hmac.digest(settings.turn_secret.get_secret_value().encode(), name.encode(), "sha1")
        servers.append(
            {"urls": settings.turn_url, "username": name, "credential": base64.b64encode(signature).decode()}
        )
    return servers
