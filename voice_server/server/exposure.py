"""How far a server is open to those who show no credentials. Settings that leave it open by mistake fail."""

from enum import Enum, auto

from voice_server.errors import VoiceServerError
from voice_server.settings import Settings


class Exposure(Enum):
    GUARDED = auto()  # a call needs the key, a token, or the application's sign-in
    PUBLIC = auto()  # anyone may call
    LOCAL = auto()  # whoever is on this machine may
    TWILIO_ONLY = auto()  # calls come only by the phone lines


def exposure_of(settings: Settings, *, mounted: bool = False, authenticated: bool = False) -> Exposure:
    """Only settings decide it: behind a proxy, a stranger's request can look just like a local one."""
    if settings.api_key or authenticated:
        return Exposure.GUARDED
    if settings.allow_no_key:
        return Exposure.PUBLIC
    if settings.twilio_auth_token and settings.twilio_auth_token.get_secret_value().strip():
        return Exposure.TWILIO_ONLY
    if mounted:
        raise VoiceServerError(
            "mount() with no authenticate would let anyone call. "
            "Pass authenticate=..., or set VOICE_SERVER_API_KEY. If anyone may call, pass allow_no_key=True."
        )
    if settings.public_url:
        raise VoiceServerError(
            "A public_url with no key would let anyone in. "
            "Set VOICE_SERVER_API_KEY. If anyone may call, pass --allow-no-key true."
        )
    return Exposure.LOCAL
