"""The configured STUN and TURN servers, in the form that a browser takes."""

import base64
import hmac
import secrets
import time
from typing import Any

from voice_server.settings import Settings

CREDENTIAL_SECONDS = 3600


def ice_servers(settings: Settings) -> list[dict[str, Any]]:
    """TURN's credentials are those of coturn's `use-auth-secret`: an expiry, signed with a shared secret."""
    servers: list[dict[str, Any]] = [{"urls": [settings.stun_url]}] if settings.stun_url else []
    if settings.turn_url and settings.turn_secret:
        name = f"{int(time.time()) + CREDENTIAL_SECONDS}:{secrets.token_hex(8)}"
        signature = hmac.digest(settings.turn_secret.get_secret_value().encode(), name.encode(), "sha1")
        servers.append(
            {"urls": settings.turn_url, "username": name, "credential": base64.b64encode(signature).decode()}
        )
    return servers
