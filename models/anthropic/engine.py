"""Anthropic's Messages API, as a chat model and as a reasoner."""

import json
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Literal
from urllib.parse import quote

import httpx2

from voice_server.engines.protocols import ToolCall
from voice_server.engines.scheduler import Scheduler
from voice_server.json_input import is_json_object
from voice_server.settings import Settings

from ..hosted.account import Maker
from ..hosted.language.model import Request, Response
from ..hosted.language.sdk_model import Json, Refused, SdkModel, merged
from .prompt import KEY, Prompt

THOUGHT_TOKENS = 16_000  # for one step of a task, with its thinking
THINKING_OFF = ("disabled", "between_tools")  # a model takes one of these, or neither
ENDINGS: dict[str, Literal["done", "cap"]] = {
    **dict.fromkeys(("end_turn", "tool_use", "stop_sequence", "pause_turn"), "done"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "cap"),
}
# An error inside a stream has only a type.
STATUSES = {"invalid_request_error": 400, "rate_limit_error": 429, "overloaded_error": 529}
OUT_OF_MONEY = re.compile("credit balance|API usage limits")
GROWING = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}


class Anthropic(SdkModel):
    """One of Anthropic's models. In talk it thinks as little as its listing allows."""

    engine, sdk, window_field = KEY, "anthropic", "max_input_tokens"
    maker = Maker("Anthropic", "https://api.anthropic.com", ("ANTHROPIC_API_KEY",))

    def __init__(self, role: Literal["llm", "reasoner"], settings: Settings) -> None:
        super().__init__(role, settings)
        self._least_thinking: Json = {}
        self.thinks = self.options.get("thinking", {}).get("type") not in (None, *THINKING_OFF)

    def connect(self, http: httpx2.AsyncClient) -> None:
        import anthropic

        self._client = anthropic.AsyncAnthropic(
            api_key=self.account.key or "none",  # or it would look for one, and send that to any address
            base_url=self.account.url.rstrip("/").removesuffix("/v1"),
            http_client=http,
            max_retries=0,
            timeout=None,
            open_telemetry=False,
        )
        self._client._custom_headers = {}  # from ANTHROPIC_CUSTOM_HEADERS, which may hold a key as well

    async def fetch_listing(self) -> object:
        with _refusals():
            return await self._client.get(f"/v1/models/{quote(self.model, safe='')}", cast_to=object)

    async def count_tokens(self) -> object:
        body = {"model": self.model, "messages": [{"role": "user", "content": "Hello."}]}
        with _refusals():
            return await self._client.post("/v1/messages/count_tokens", cast_to=object, body=body)

    def note_listing(self) -> None:
        off = next((kind for kind in THINKING_OFF if self._supports("thinking", "types", kind)), None)
        if "thinking" in self.options or self.account.role != "llm":
            return
        if "effort" in self.options.get("output_config", {}):  # not every effort goes with no thinking
            off = None
        self.thinks = self.thinks or bool(self._supports("thinking") and not off)
        self._least_thinking = {"thinking": {"type": off}} if off else {}
        if self._supports("effort", "low"):
            self._least_thinking["output_config"] = {"effort": "low"}

    @property
    def reported_sight(self) -> bool | None:
        return self._supports("image_input")

    def why_unusable(self) -> str:
        return "has been retired" if self.listing.get("lifecycle") == "retired" else ""

    async def exchange(self, request: Request, response: Response) -> AsyncGenerator[str | None]:
        from anthropic import AsyncStream

        budget = self.options.get("thinking", {}).get("budget_tokens", 0)
        prompt = Prompt(request.entries, request.tools, is_bound=not budget)
        body = merged(self._parameters(request, budget), self.options) | prompt.fields | {"stream": True}
        if budget and not prompt.opens_with_thinking:  # such a turn can only be finished without any
            del body["thinking"]
        answer = _Answer(response)
        with _refusals():
            events = await self._client.post(
                "/v1/messages", cast_to=object, body=body, stream=True, stream_cls=AsyncStream[Any]
            )
            response.accepted = True
            async with events:
                async for event in events:
                    if (piece := answer.read(event)) != "":
                        yield piece
        answer.conclude(prompt)

    def _parameters(self, request: Request, thinking_budget: int) -> Json:
        from anthropic import transform_schema

        wanted = (request.max_tokens or THOUGHT_TOKENS) + thinking_budget
        fields = {"model": self.model, "max_tokens": min(wanted, self.listing.get("max_tokens") or wanted)}
        if request.schema and self._supports("structured_outputs") is not False:
            with suppress(ValueError):  # it has a part that may be anything
                form = {"type": "json_schema", "schema": transform_schema(request.schema)}
                fields["output_config"] = {"format": form}
        return merged(fields, self._least_thinking)

    def _supports(self, *path: str) -> bool | None:
        """Return what the listing says of a capability, or None if it says nothing."""
        found: Any = self.listing
        for key in ("capabilities", *path, "supported"):
            found = found.get(key) if isinstance(found, dict) else None
        return None if found is None else bool(found)


class _Answer:
    """The blocks of one response, assembled from its events."""

    def __init__(self, response: Response) -> None:
        self._response = response
        self._blocks: dict[int, Json] = {}
        self._arguments: dict[int, str] = {}
        self._usage: dict[str, int] = {}

    def read(self, event: Json) -> str | None:
        """Take in an event. Return its text, or None if it is a part of a call."""
        match event:
            case {"type": "message_start", "message": {"usage": dict(usage)}}:
                self._count(usage | {"output_tokens": None})  # it has hardly begun
            case {"type": "content_block_start", "index": index, "content_block": {"type": kind} as block}:
                self._blocks[index] = dict(block)
                return None if kind == "tool_use" else str(block.get("text") or "")
            case {"type": "content_block_delta", "index": index, "delta": {"partial_json": str(piece)}}:
                self._arguments[index] = self._arguments.get(index, "") + piece
                return None
            case {"type": "content_block_delta", "index": index, "delta": {"type": kind} as delta}:
                if name := GROWING.get(kind):
                    block = self._blocks.setdefault(index, {"type": "text"})
                    block[name] = (block.get(name) or "") + (delta.get(name) or "")
                return str(delta.get("text") or "")
            case {"type": "message_delta", "delta": dict(delta)}:
                self._count(event.get("usage") or {})
                if reason := delta.get("stop_reason"):
                    details = delta.get("stop_details") or {}
                    self._response.ending = ENDINGS.get(reason, "refused")
                    self._response.reason = details.get("explanation") or details.get("category") or reason
        return ""

    def conclude(self, prompt: Prompt) -> None:
        """Give the response its calls, and the first of them the thinking."""
        calls, blocks = self._response.calls, []
        for index, block in self._blocks.items():
            if block["type"] == "tool_use":
                arguments = self._arguments.get(index) or json.dumps(block.get("input") or {})
                calls.append(call := ToolCall(block.get("name") or "", arguments, block.get("id") or ""))
                given = json.loads(arguments) if is_json_object(arguments) else {}
                blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": given})
            elif block["type"] == "text":
                blocks += [{"type": "text", "text": block["text"]}] if block.get("text") else []
            elif block.get("signature") or block.get("data"):  # a gateway's thinking may be unsigned
                blocks.append(block)
        self._response.opaque = prompt.opaque_of(blocks)
        calls[:1] = [replace(call, opaque=self._response.opaque) for call in calls[:1]]

    def _count(self, figures: Json) -> None:
        usage, response = self._usage, self._response
        usage |= {name: value for name, value in figures.items() if type(value) is int}
        response.cached_tokens = usage.get("cache_read_input_tokens", 0)
        uncached = usage.get("input_tokens", 0) + usage.get("cache_creation_input_tokens", 0)
        response.input_tokens = uncached + response.cached_tokens or None
        response.output_tokens = usage.get("output_tokens")


@contextmanager
def _refusals() -> Iterator[None]:
    """Turn the SDK's errors into `Refused`, or into the HTTP client's error that caused them."""
    from anthropic import APIConnectionError, APIStatusError

    try:
        yield
    except APIConnectionError as error:
        cause = error.__cause__
        raise cause if isinstance(cause, httpx2.HTTPError) else httpx2.TransportError(str(cause)) from None
    except APIStatusError as error:
        match error.body:
            case {"error": {"message": str(words)} as fault}:
                kind = str(fault.get("type"))
            case other:
                words, kind = str(other or ""), ""
        status = STATUSES.get(kind, 500) if error.status_code == 200 else error.status_code
        if status == 400 and OUT_OF_MONEY.search(words):
            status = 402
        raise Refused(status, words, error.response.headers) from None


def chat_model(settings: Settings, scheduler: Scheduler) -> Anthropic:
    return Anthropic("llm", settings)


def reasoner(settings: Settings, scheduler: Scheduler) -> Anthropic:
    return Anthropic("reasoner", settings)
