"""Negotiates the audio of a SIP call: reads the other end's SDP, and writes ours."""

import ipaddress
import secrets
from dataclasses import dataclass

from aiosipua.sdp import ConnectionData, MediaDescription, Origin, SdpMessage

from voice_server.audio.codecs import G722, PCMA, PCMU, Codec
from voice_server.errors import BadRequest

CODECS = {codec.name: codec for codec in (G722, PCMU, PCMA)}
KEY_EVENTS, OUR_KEY_TYPE = "telephone-event", 101
MIRRORED = {"sendrecv": "sendrecv", "sendonly": "recvonly", "recvonly": "sendonly", "inactive": "inactive"}


@dataclass(frozen=True)
class Terms:
    """The codec, payload types, address and direction that the other end's SDP asks for."""

    codec: Codec
    payload_type: int
    key_type: int | None
    address: tuple[str, int]
    direction: str  # the other end's

    @property
    def on_hold(self) -> bool:
        return (
            self.direction in ("sendonly", "inactive") or ipaddress.ip_address(self.address[0]).is_unspecified
        )


def read_terms(sdp: SdpMessage) -> Terms:
    """Return the terms in an SDP message, or raise `BadRequest` if its audio cannot be used."""
    if not (audio := _audio_in(sdp)):
        raise BadRequest("It has no plain RTP audio.")
    usable = [each for each in audio.codecs if 0 <= each.payload_type < 128]
    if not (chosen := next((each for each in usable if each.encoding_name.upper() in CODECS), None)):
        raise BadRequest(f"It has none of {', '.join(CODECS)}.")
    try:
        host = str(
            ipaddress.ip_address((audio.connection or sdp.connection or ConnectionData(address="")).address)
        )
    except ValueError:
        raise BadRequest("It names no IP address for the audio.") from None
    if "%" in host:  # an IPv6 zone, for which the whole would be looked up as a name at every packet
        raise BadRequest("Its address for the audio has a zone.")
    keys = (each for each in usable if (each.encoding_name.lower(), each.clock_rate) == (KEY_EVENTS, 8000))
    directions = [name for place in (audio, sdp) for name in MIRRORED if name in place.attributes]
    return Terms(
        CODECS[chosen.encoding_name.upper()],
        chosen.payload_type,
        next((each.payload_type for each in keys), None),
        (host, audio.port),
        next(iter(directions), "sendrecv"),
    )


class Descriptions:
    """Writes our SDP offers and answers for one call."""

    def __init__(self, host: str, port: int) -> None:
        self._host, self._port = host, port
        self._session, self._version = str(secrets.randbelow(2**31)), 0

    def offer(self) -> SdpMessage:
        types = {codec.payload_type: codec.name for codec in CODECS.values()} | {OUR_KEY_TYPE: KEY_EVENTS}
        return self._around([self._audio(types, "sendrecv")])

    def answer(self, offer: SdpMessage, terms: Terms) -> SdpMessage:
        types = {terms.payload_type: terms.codec.name, terms.key_type: KEY_EVENTS}
        audio, chosen = self._audio(types, MIRRORED[terms.direction]), _audio_in(offer)
        return self._around(
            [
                audio if each is chosen else MediaDescription(each.media, 0, each.proto, each.formats)
                for each in offer.media
            ]
        )

    def _audio(self, types: dict[int | None, str], direction: str) -> MediaDescription:
        named = {str(number): name for number, name in types.items() if number is not None}
        attributes = {"rtpmap": [f"{number} {name}/8000" for number, name in named.items()], "ptime": ["20"]}
        if keys := [f"{number} 0-15" for number, name in named.items() if name == KEY_EVENTS]:
            attributes["fmtp"] = keys
        return MediaDescription(
            "audio", self._port, "RTP/AVP", [*named], attributes=attributes | {direction: []}
        )

    def _around(self, media: list[MediaDescription]) -> SdpMessage:
        self._version += 1
        family = "IP6" if ":" in self._host else "IP4"
        origin = Origin("-", self._session, str(self._version), "IN", family, self._host)
        return SdpMessage(0, origin, "voice-server", ConnectionData("IN", family, self._host), media=media)


def _audio_in(sdp: SdpMessage) -> MediaDescription | None:
    plain = (each for each in sdp.media if (each.media, each.proto) == ("audio", "RTP/AVP"))
    return next((each for each in plain if 0 < each.port < 2**16), None)
