"""Posts to the author's webhooks."""

import base64
import hmac
import json
import logging
import time
from typing import Any

import httpx2
from pydantic import SecretStr

from voice_server.hosts import may_use_proxy
from voice_server.store.records import TaskRecord

log = logging.getLogger("voice_server")
TIMEOUT_SECONDS = 10


def summary(task: TaskRecord) -> dict[str, Any]:
    """Return a task as the HTTP API and `result_webhook` show it."""
    names = ("id", "request", "status", "result", "caller", "call_id", "created", "finished")
    return {name: getattr(task, name) for name in names}


def post(setting: str, url: str, message: dict[str, Any], secret: SecretStr | None) -> bool:
    """Post a message, blocking, and return whether it was accepted. `setting` names the webhook in the log.

    It may arrive twice if the answer is lost, so its id is sent as the idempotency key.
    """
    body = json.dumps(message)
    headers = {"Content-Type": "application/json", "Idempotency-Key": message["id"]}
    headers |= _signed(message["id"], body, secret.get_secret_value()) if secret else {}
    try:
        with httpx2.stream(
            "POST", url, content=body, headers=headers, timeout=TIMEOUT_SECONDS, trust_env=may_use_proxy(url)
        ) as response:
            if response.is_success:
                return True
            cause = f"it answered {response.status_code}"
    except (httpx2.HTTPError, UnicodeError) as error:
        cause = type(error).__name__  # its text may quote the address, and a secret in that
    log.warning("The %s did not take a message, and will be tried again: %s.", setting, cause)
    return False


def _signed(name: str, body: str, secret: str) -> dict[str, str]:
    """Return the signature headers of Standard Webhooks."""
    key = base64.b64decode(secret[6:] + "==") if secret.startswith("whsec_") else secret.encode()
    digest = hmac.digest(key, f"{name}.{(now := int(time.time()))}.{body}".encode(), "sha256")
    signature = f"v1,{base64.b64encode(digest).decode()}"
    return {"webhook-id": name, "webhook-timestamp": str(now), "webhook-signature": signature}
