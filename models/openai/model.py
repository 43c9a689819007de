"""What the language models on Chat Completions and on Responses share."""

import asyncio
import hashlib
import logging
import re
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from typing import Any, Literal
from urllib.parse import quote

from voice_server.engines.protocols import Chat, Entry, Opaque
from voice_server.engines.tokens import tokens_of_message, tokens_of_tools
from voice_server.errors import EngineError
from voice_server.settings import Settings

from ..hosted.account import Account
from ..hosted.language.model import THINKING_TOKENS, HostedModel, Request, Response
from ..hosted.warm_connections import WarmConnections
from . import OPENAI
from .api import Api, Refused, is_azure
from .context import EndpointContext, listed_names
from .dialect import Dialect

log = logging.getLogger("voice_server")
Role = Literal["llm", "reasoner"]
MOST_TRIES = 8  # of one request, each after a refusal that taught a rule
TRIAL = Request([{"role": "user", "content": "Say OK."}], max_tokens=16)


def options_of(settings: Settings, role: Role) -> dict[str, Any]:
    return dict(settings.engine_options.get("openai" if role == "llm" else "reasoner", {}))


class OpenAIModel(HostedModel):
    """A model at OpenAI, or at a server that copies one of its APIs.

    A request that is refused for a known rule is mended and sent again, and the rule is kept in `dialect`.
    """

    engine: str
    path: str

    def __init__(self, settings: Settings, role: Role) -> None:
        account, self.options = Account(OPENAI, role, settings), options_of(settings, role)
        model = self.options.pop("model", None) or getattr(settings, f"{role}_model")
        if account.is_makers and not model:
            raise EngineError(f"OpenAI needs a model's name. Set {account.setting('model')}.")
        self.model: str = model or "default"
        super().__init__(account, f"{self.engine}/{self.model}", settings)
        self.dialect = Dialect()
        caps = [
            self.options.pop(name, None)
            for name in ("max_output_tokens", "max_completion_tokens", "max_tokens")
        ]
        self._given_cap: int | None = next(filter(None, caps), None)
        given = settings.given_context_tokens if role == "llm" else settings.reasoner_context_tokens
        self._context = EndpointContext(self.model, given, asks_of_sight=role == "llm")
        self._connections = WarmConnections(account.url, for_all_calls=role == "reasoner")
        self._resources = AsyncExitStack()
        self._source = f"{account.name}/{self.model}"

    def body(self, request: Request, dialect: Dialect) -> dict[str, Any]:
        """Return the request as the API takes it."""
        raise NotImplementedError

    def read(self, events: AsyncGenerator[dict[str, Any]], response: Response) -> AsyncGenerator[str | None]:
        """Yield the answer as `stream` does, and fill in the response."""
        raise NotImplementedError

    @property
    def context_tokens(self) -> int:  # type: ignore[override]
        return self._context.tokens

    @property
    def reported_sight(self) -> bool | None:
        return self._context.sees

    async def start(self) -> None:
        self._resources.push_async_callback(self._connections.aclose)
        self.api = await asyncio.to_thread(Api, self.account, self._connections.client)
        await self._connections.start(lambda: self.api.get(f"/models/{quote(self.model, safe='')}"))
        if not self.account.is_makers:  # which reports no size
            await self.ask_about_itself()

    async def ask_about_itself(self) -> None:
        """Begin to ask the server what it serves, and wait a moment for the answer."""
        self._resources.push_async_callback(self._context.aclose)
        await self._context.start(self.api)

    async def check(self) -> None:
        """Find the model in the server's list, or else try a few tokens, which are free if that fails.

        A list proves nothing by lacking a name: it may be an alias, or the key may not read lists.
        Azure's list is of models, but requests name deployments.
        """
        try:
            is_listed = not is_azure(self.account.url) and self.model in listed_names(
                await self.api.get("/models")
            )
        except Refused as refusal:
            if refusal.status == 501:  # a bare handler of POST, with no keys or models to get wrong
                return
            is_listed = False
        if not is_listed:
            async with aclosing(self.stream(TRIAL, Response())) as pieces:
                async for _ in pieces:
                    pass
        elif not self.account.is_makers:
            await self._check_key()

    async def _check_key(self) -> None:
        """Make a request with no prompt, since OpenRouter and llama.cpp show their lists to anyone."""
        try:
            await (await self.api.post(self.path, {"model": self.model})).close()
        except Refused as refusal:
            if refusal.status in (401, 403):
                raise

    async def aclose(self) -> None:
        await self._resources.aclose()

    def open(self) -> Chat:
        return self._connections.kept_for(super().open())

    async def stream(self, request: Request, response: Response) -> AsyncGenerator[str | None]:
        dialect = known = self.dialect
        for tries_left in reversed(range(MOST_TRIES)):
            body = self.body(replace(request, max_tokens=self._cap(request, dialect)), dialect)
            if not request.tools:
                body = {key: body[key] for key in body if key not in ("tool_choice", "parallel_tool_calls")}
            try:
                answer = await self.api.post(self.path, body)
                break
            except Refused as refusal:
                mended = dialect.after(refusal, body, is_talk=self.account.role == "llm")
                if mended == dialect or not tries_left:
                    raise
                dialect = mended
        response.accepted = True
        if dialect != known:
            self._keep(dialect)
        self.thinks = self.thinks or dialect.effort not in (None, "none")
        self._context.note_use()
        async with (
            aclosing(self.api.events(answer)) as events,
            aclosing(self.read(events, response)) as pieces,
        ):
            async for piece in pieces:
                yield piece

    def opaque(self, **data: Any) -> Opaque:
        """Return data to get back with a later prompt, marked so that it goes to no other server or model."""
        data = {name: value for name, value in data.items() if value}
        return {self.engine: {"source": self._source} | data} if data else {}

    def own_data(self, holder: Entry, dialect: Dialect) -> dict[str, Any]:
        """Return what `opaque` has put on an entry or on one of its calls."""
        data: dict[str, Any] = holder.get("opaque", {}).get(self.engine, {})
        return data if dialect.takes_opaque and data.get("source") == self._source else {}

    def _keep(self, dialect: Dialect) -> None:
        was_to_reason = self.account.role == "reasoner" or self.options.get("reasoning_effort")
        if was_to_reason and self.dialect.reasons_with_tools and not dialect.reasons_with_tools:
            advice = "To have both, choose the engine openai-responses."
            log.warning("%s takes tools here only without reasoning, which is now off. %s", self.name, advice)
        self.dialect = dialect.lasting()

    def _cap(self, request: Request, dialect: Dialect) -> int | None:
        if request.max_tokens and request.max_tokens < self._max_tokens:  # it is not for a reply
            return request.max_tokens
        if self._given_cap or not (cap := request.max_tokens):
            return self._given_cap
        if dialect.effort not in (None, "none"):  # which may have come out since the cap was chosen
            cap = self._max_tokens + THINKING_TOKENS
        if cap <= self._max_tokens:
            return cap
        # vLLM refuses a cap that does not fit beside the prompt.
        used = sum(map(tokens_of_message, request.entries)) + tokens_of_tools(request.tools)
        return max(min(cap, self.context_tokens - used), self._max_tokens)


def short_id(call_id: str) -> str:
    """Return an id that every server takes for this call: Mistral wants nine letters or digits."""
    if re.fullmatch("[A-Za-z0-9]{9}", call_id):
        return call_id
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:9]


def count(fields: Any, *path: str) -> int | None:
    """Return a number of tokens from a server's report of use, or None if it has no such number."""
    for key in path:
        fields = fields.get(key) if isinstance(fields, dict) else None
    return fields if type(fields) is int else None
