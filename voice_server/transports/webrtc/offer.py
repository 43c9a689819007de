"""Checks a caller's SDP offer before aiortc sees it."""

from dataclasses import dataclass

from aiortc.sdp import SessionDescription

from voice_server.audio.codecs import Codec
from voice_server.errors import BadRequest
from voice_server.hosts import is_loopback

from .media import CODECS

MAX_OFFER_BYTES = 64 * 1024
# By how a line starts. aiortc's work grows with the product of these.
MOST_LINES = {
    "m=": (8, "media sections"),
    "a=candidate": (100, "ICE candidates"),
    "a=rtpmap": (400, "codecs"),
    "": (1200, "lines"),
}


@dataclass(frozen=True)
class Offer:
    """An SDP offer that has been checked."""

    sdp: str
    codec: Codec  # the first that it names
    reachable_on_loopback: bool


def read_offer(body: bytes) -> Offer:
    """Return the offer in `body`, or raise a `BadRequest` that says why it cannot be used."""
    if len(body) > MAX_OFFER_BYTES:
        raise BadRequest(f"The SDP offer is larger than {MAX_OFFER_BYTES} bytes.")
    try:
        lines = [line.strip() for line in body.decode("utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError:
        raise BadRequest("The SDP offer is not text.") from None
    if not lines or lines[0] != "v=0":
        raise BadRequest('The body is not an SDP offer: it must start with "v=0".')
    # Feedback is for video, which is thrown away, and each such line is copied to every codec.
    lines = [line for line in lines if not line.startswith("a=rtcp-fb")]
    for start, (most, name) in MOST_LINES.items():
        if sum(line.startswith(start) for line in lines) > most:
            raise BadRequest(f"The SDP offer has more than {most} {name}.")
    sdp = "".join(f"{line}\r\n" for line in lines if not _delays_ice(line))
    try:
        media = SessionDescription.parse(sdp).media
    except Exception as error:  # the parser raises whatever it trips over
        raise BadRequest(f"The SDP offer is malformed: {error or type(error).__name__}.") from None
    if not (audio := next((section for section in media if section.kind == "audio"), None)):
        raise BadRequest("The SDP offer has no audio section.")
    if not (codecs := [CODECS[name] for each in audio.rtp.codecs if (name := each.name.lower()) in CODECS]):
        raise BadRequest("The SDP offer's audio has none of Opus, G.722, PCMU and PCMA.")
    if audio.direction in ("sendonly", "inactive"):
        raise BadRequest(f"The SDP offer's audio is {audio.direction}, so the agent could not be heard.")
    if not audio.dtls or not audio.dtls.fingerprints:
        raise BadRequest("The SDP offer has no DTLS fingerprint or setup role.")
    return Offer(sdp, codecs[0], any(is_loopback(candidate.ip) for candidate in audio.ice_candidates))


def _delays_ice(line: str) -> bool:
    """Return whether an SDP line should be dropped to connect sooner.

    Resolving a browser's `.local` names takes a second, and its own checks reveal its address anyway.
    """
    return line == "a=end-of-candidates" or (line.startswith("a=candidate") and ".local" in line.lower())
