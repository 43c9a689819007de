"""Posts to the author's webhooks."""

import base64
import hmac
import json
import logging
import time
from typing import Any

import httpx2
from pydantic import SecretStr

from voice_server.store.records import TaskRecord

log = logging.getLogger("voice_server")
TIMEOUT_SECONDS = 10


def summary(task: TaskRecord) -> dict[str, Any]:
    names = ("id", "request", "status", "result", "caller", "call_id", "created", "finished")
    return {name: getattr(task, name) for name in names}


def post(setting: str, url: str, message: dict[str, Any], secret: SecretStr | None) -> bool:
    """Blocks. It may arrive twice, if the answer to it is lost, so the message's id is its key."""
    local = httpx2.URL(url).host in ("127.0.0.1", "localhost", "::1")  # never through a proxy
    body, headers = (
        json.dumps(message),
        {"Content-Type": "application/json", "Idempotency-Key": message["id"]},
    )
    headers |= _signed(message["id"], body, secret.get_secret_value()) if secret else {}
    try:
        with httpx2.stream(
            "POST", url, content=body, headers=headers, timeout=TIMEOUT_SECONDS, trust_env=not local
        ) as response:
            if response.is_success:
                return True
            cause = f"it answered {response.status_code}"
    except (httpx2.HTTPError, UnicodeError) as error:
        cause = type(error).__name__  # its text may quote the address, and a secret in that
    log.warning("The %s did not take a message, and will be tried again: %s.", setting, cause)
    return False


def _signed(name: str, body: str, secret: str) -> dict[str, str]:
    """In the form of Standard Webhooks."""
    key = base64.b64decode(secret[6:] + "==") if secret.startswith("whsec_") else secret.encode()
    digest = hmac.digest(key, f"{name}.{(now := int(time.time()))}.{body}".encode(), "sha256")
    signature = f"v1,{base64.b64encode(digest).decode()}"
    return {"webhook-id": name, "webhook-timestamp": str(now), "webhook-signature": signature}
