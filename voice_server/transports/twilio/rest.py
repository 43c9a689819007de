"""The requests that the server makes to Twilio's REST API."""

from contextlib import suppress
from typing import Any
from urllib.parse import quote

import httpx2

from voice_server.hosts import may_use_proxy
from voice_server.tools.call_control import CallError

TIMEOUT_SECONDS = 10


class Rest:
    """A client that places, redirects and ends calls. A failed request raises `CallError`."""

    def __init__(self, base_url: str, token: str) -> None:
        self._base_url, self._token = base_url, token
        self._http = httpx2.AsyncClient(timeout=TIMEOUT_SECONDS, trust_env=may_use_proxy(base_url))

    async def place_call(self, account: str, fields: dict[str, Any]) -> str:
        """Place a call and return its SID, or "" if the response has none."""
        response = await self._post(account, "Calls", fields)
        with suppress(ValueError, KeyError, TypeError):
            return str(response.json()["sid"])
        return ""

    async def end_call(self, account: str, call_sid: str) -> None:
        if call_sid:
            await self._post(account, f"Calls/{quote(call_sid, safe='')}", {"Status": "completed"})

    async def redirect(self, account: str, call_sid: str, twiml: str) -> None:
        await self._post(account, f"Calls/{quote(call_sid, safe='')}", {"Twiml": twiml})

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _post(self, account: str, resource: str, fields: dict[str, Any]) -> httpx2.Response:
        url = f"{self._base_url}/2010-04-01/Accounts/{quote(account, safe='')}/{resource}.json"
        try:
            response = await self._http.post(url, data=fields, auth=(account, self._token))
        except httpx2.HTTPError as error:
            raise CallError(f"Twilio cannot be reached: {error or type(error).__name__}.") from None
        if not response.is_success:
            cause = response.reason_phrase
            with suppress(ValueError, KeyError, TypeError):
                cause = str(response.json()["message"])[:300]
            raise CallError(f"Twilio refused ({response.status_code}): {cause}")
        return response
