"""Requests to an OpenAI-compatible API through OpenAI's SDK, and what their failures mean."""

import json
import os
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

import httpx2

from voice_server.errors import ProviderError

from ..hosted.account import Account, ErrorAnswer

if TYPE_CHECKING:
    from openai import AsyncOpenAI, AsyncStream

END = {"type": "done"}  # the event for a stream's end mark
CONNECT_SECONDS = 5  # whoever asks sets the deadline for the answer
AZURE_HOST = re.compile(r"\.(azure\.(com|us|cn)|azure-api\.net)$")
# Some servers answer these with 400, as if only that request were wrong.
WRONG_KEY = re.compile(r"api.key (is )?(not valid|invalid|expired)|valid api key|incorrect api key", re.I)
WRONG_MODEL = re.compile(r"model_not_found|model not exist|invalid model|not a valid model", re.I)


class Refused(ErrorAnswer):
    """A server's error. `said` is all its own words in lower case, from which its rules can be learned."""

    def __init__(self, account: Account, status: int, body: Any, headers: Any = None) -> None:
        body = body[0] if isinstance(body, list) and body else body  # Gemini's
        body = body.get("error") or body if isinstance(body, dict) else body
        fields = body if isinstance(body, dict) else {"message": body or ""}
        message = fields.get("message") or fields.get("detail") or fields
        message = message if isinstance(message, str) else json.dumps(message)
        given = status
        self.said = f"{message} {fields.get('param') or ''} {fields.get('code') or ''}".lower()
        if status == 400:
            status = 401 if WRONG_KEY.search(self.said) else 404 if WRONG_MODEL.search(self.said) else 400
        error = account.refusal(402 if "insufficient_quota" in self.said else status, message, headers)
        super().__init__(error, given, message)


def is_azure(url: str) -> bool:
    parts = urlsplit(url)
    return "api-version=" in parts.query or bool(AZURE_HOST.search(parts.hostname or ""))


def connect(url: str, key: str, http: httpx2.AsyncClient, *, is_openai: bool = False) -> "AsyncOpenAI":
    """Return a client that never retries. It blocks while the SDK is imported.

    Only OpenAI itself gets the organisation and the headers that the SDK finds in the environment.
    """
    from openai import AsyncOpenAI, omit

    headers: dict[str, Any] = {}
    if not is_openai:
        custom = [
            line.partition(":")[0].strip() for line in os.getenv("OPENAI_CUSTOM_HEADERS", "").split("\n")
        ]
        headers = dict.fromkeys(filter(None, ["OpenAI-Organization", "OpenAI-Project", *custom]), omit)
    # A key is always given, or the SDK would send OPENAI_API_KEY to whichever endpoint this is.
    headers["Authorization"] = f"Bearer {key or 'none'}"
    if key and is_azure(url) and key.count(".") != 2:  # a token from Entra has two dots, and is no key
        headers["api-key"] = key
    parts = urlsplit(url)
    path = re.sub(r"/(chat/completions|responses)$", "", parts.path)  # as Azure's portal gives it
    return AsyncOpenAI(
        base_url=parts._replace(path=path, query="").geturl(),
        api_key=key or "none",
        default_headers=headers,
        default_query=dict(parse_qsl(parts.query)),
        timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
        max_retries=0,
        http_client=http,
    )


async def post(client: "AsyncOpenAI", path: str, body: dict[str, Any]) -> "AsyncStream[Any]":
    """Make a request, and return its unread answer. Raise the SDK's errors."""
    from openai import AsyncStream

    # Plain dictionaries: the typed route spends milliseconds on the event loop for each message.
    return await client.post(path, cast_to=object, body=body, stream=True, stream_cls=AsyncStream[Any])


class Api:
    """An account's client. All its failures are raised as `ProviderError`."""

    def __init__(self, account: Account, http: httpx2.AsyncClient) -> None:
        self._account = account
        self.client = connect(account.url, account.key, http, is_openai=account.is_makers)

    async def get(self, url: str, **query: str) -> object:
        """Return a page's JSON, or its text if it is not JSON. A bare path is taken as under the API."""
        from openai import APIError

        try:
            text = await self.client.get(url, cast_to=str, options={"params": query})
        except APIError as error:
            raise self._failure(error) from None
        try:
            return json.loads(text)
        except ValueError:
            return text

    async def post(self, path: str, body: dict[str, Any]) -> "AsyncStream[Any]":
        """Make a request, and return its answer for `events` as soon as it has been accepted."""
        from openai import APIError

        try:
            return await post(self.client, path, body)
        except APIError as error:
            raise self._failure(error) from None

    async def events(self, answer: "AsyncStream[Any]") -> AsyncGenerator[dict[str, Any]]:
        """Yield an answer's events and close it. One that is not streamed is a single event."""
        try:
            async with aclosing(answer.response):
                if "application/json" in answer.response.headers.get("content-type", ""):
                    yield self._event(json.loads(await answer.response.aread()))
                    return
                # The SDK's own reader would not tell whether the stream had its end mark.
                answer.response.headers["content-type"] = "text/event-stream"  # which some leave out
                async for event in httpx2.EventSource(answer.response, max_event_size=None):
                    if event.data:
                        yield END if event.data.startswith("[DONE]") else self._event(json.loads(event.data))
        except httpx2.RequestError as error:
            raise self._account.dropped(type(error).__name__) from None
        except ValueError:
            raise self._account.dropped("its answer was not JSON") from None

    def stream_error(self, error: Any) -> ProviderError:
        """Return the error for one that comes after a status of 200."""
        fields = error if isinstance(error, dict) else {}
        kind = f"{fields.get('code')} {fields.get('status_code')} {fields.get('type')}"
        if status := re.search(r"\b[45][0-9][0-9]\b", kind):
            return Refused(self._account, int(status[0]), error)
        is_request = re.search("invalid|context_length|policy|image", kind)
        return Refused(self._account, 429 if "rate_limit" in kind else 400 if is_request else 500, error)

    def _event(self, event: object) -> dict[str, Any]:
        fields = event if isinstance(event, dict) else {}
        if fields.get("error"):
            raise self.stream_error(fields["error"])
        return fields

    def _failure(self, error: Exception) -> ProviderError:
        from openai import APIStatusError

        if isinstance(error, APIStatusError):
            return Refused(self._account, error.status_code, error.body, error.response.headers)
        cause = error.__cause__ or error
        if isinstance(cause, httpx2.RemoteProtocolError | httpx2.ReadError | httpx2.WriteError):
            return self._account.dropped(type(cause).__name__)
        return self._account.unreachable(cause)
