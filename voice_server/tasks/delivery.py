"""Sends one message to a webhook of the author's."""

import asyncio
import json
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import httpx2
from pydantic import SecretStr

from voice_server.hosts import may_use_proxy, retry_after
from voice_server.store.outbox import CORRECTS, Message
from voice_server.store.records import SHOWN_OF_A_TASK, TaskRecord
from voice_server.tasks.signing import signature_headers, signing_keys
from voice_server.tools.threads import LoopThread

TIMEOUT_SECONDS = 15


def summary(task: TaskRecord) -> dict[str, Any]:
    """Return a task as the HTTP API and `result_webhook` show it."""
    return {name: getattr(task, name) for name in SHOWN_OF_A_TASK}


@dataclass(frozen=True)
class Refusal:
    """Why a webhook did not take a message."""

    cause: str  # safe to log
    retry_after: float | None = None
    is_gone: bool = False


class Webhook:
    """The address that a setting gives.

    Its requests run on a loop of their own, so that neither loading certificates nor a slow name server holds
    up the loop and the thread pool that calls use.
    """

    def __init__(self, setting: str, url: str, secret: SecretStr | None) -> None:
        self.setting, self._url = setting, url
        self._keys = signing_keys(secret.get_secret_value()) if secret else []
        self._thread = LoopThread(setting)
        self._http: httpx2.AsyncClient | None = None

    async def send(self, message: Message) -> Refusal | None:
        """Post a message once, and return None if it was accepted."""
        try:
            response = await self._thread.run(self._request(message))
        except TimeoutError:
            return Refusal(f"no answer within {TIMEOUT_SECONDS:g} seconds")
        except Exception as error:  # a bad proxy variable raises errors that are not the client's own
            return Refusal(type(error).__name__)  # its text may quote the address, and a secret in that
        if response.is_success:
            return None
        cause = f"it answered {response.status_code}"
        if response.is_redirect:
            cause += f", and redirects are not followed, so set {self.setting} to the final address"
        return Refusal(cause, retry_after(response.headers), response.status_code == HTTPStatus.GONE)

    def close(self) -> None:
        self._thread.close()

    async def _request(self, message: Message) -> httpx2.Response:
        # No post waits for another's connection, and none is kept open, so the client needs no closing.
        self._http = self._http or httpx2.AsyncClient(
            timeout=None,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
            trust_env=may_use_proxy(self._url),
        )
        body = json.dumps(message)
        # A message arrives twice if the answer to it is lost, so its id is the idempotency key.
        key = f"{message['id']}-corrected" if CORRECTS in message else message["id"]
        headers = {"Content-Type": "application/json", "Idempotency-Key": key}
        headers |= signature_headers(key, body, self._keys) if self._keys else {}
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            self._http.stream("POST", self._url, content=body, headers=headers) as response,
        ):
            return response
