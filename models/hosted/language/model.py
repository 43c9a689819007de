"""A chat model and a reasoner over any provider's API. An adapter only translates one streamed request."""

import json
import logging
import math
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from voice_server.engines.limits import LONGEST_THOUGHT, ThoughtTooLong
from voice_server.engines.protocols import (
    Chat,
    ChatModel,
    Entry,
    Message,
    Opaque,
    Piece,
    Reasoner,
    Thought,
    ToolCall,
    ToolSpec,
)
from voice_server.engines.sight import CannotSee, without_pictures
from voice_server.engines.thinking import closing_tag, has_answer, without_thinking
from voice_server.engines.tokens import count_pictures, tokens_of_message, tokens_of_text, tokens_of_tools
from voice_server.engines.usage import record_usage
from voice_server.errors import ProviderError
from voice_server.journal.events import Usage
from voice_server.settings import Settings

from ..account import Account, ErrorAnswer, quoted
from ..rate_limit import RateLimit
from .picture_refusals import blames_pictures, shows_text_only

log = logging.getLogger("voice_server")
THINKING_TOKENS = 4096  # added to the cap of a model that thinks, since its thinking counts against it
CHARACTERS_PER_TOKEN = 5  # on the long side, so that no reply is cut that the cap alone would let through
IGNORED_CAP = 2  # times those characters, after which a server is taken to ignore the cap
CAP_OPTION = re.compile(r"max_?(output|completion)?_?tokens|num_predict", re.IGNORECASE)


@dataclass(frozen=True)
class Request:
    """One request. Without `max_tokens`, the adapter sends none, or as many as suit a reasoner."""

    entries: Sequence[Entry]
    tools: Sequence[ToolSpec] = ()
    max_tokens: int | None = None
    schema: dict[str, Any] | None = None  # of the JSON that the answer must be


@dataclass
class Response:
    """What an adapter learns of a response beside its text. It fills this in as the stream goes."""

    accepted: bool = False  # the provider has taken the request, and so charges for it
    ending: Literal["done", "cap", "refused"] | None = None  # None if the stream broke off
    reason: str = ""  # for a refusal, in the provider's words
    calls: list[ToolCall] = field(default_factory=list)
    opaque: Opaque = field(default_factory=dict)  # of a message that makes no calls
    input_tokens: int | None = None
    cached_tokens: int = 0
    output_tokens: int | None = None


class _PicturesRefused(ProviderError):
    """A model that may well see has refused a request for the pictures in it."""


class HostedModel(ChatModel, Reasoner):  # type: ignore[misc]
    """The base of language models behind an API. `account.role` says which of the two this one is.

    Args:
        name: The engine and the model, such as "anthropic/MODEL".
    """

    is_endpoint = True  # so the doctor may start it
    thinks = False  # if not known, it is found out from the first reply that the cap leaves without a word

    def __init__(self, account: Account, name: str, settings: Settings) -> None:
        self.account, self.name = account, name
        self._max_tokens, self._calls_tools = settings.llm_max_tokens, settings.llm_tools
        self._has_cap_option = bool(CAP_OPTION.search(str(settings.engine_options)))
        self._rate_limit = RateLimit()
        self._is_text_only = False  # a refusal has said so

    def stream(self, request: Request, response: Response) -> AsyncGenerator[str | None]:
        """Make the request, and yield its text, or None while a call is being written.

        Raise the account's errors. Closing the generator ends the request.
        """
        raise NotImplementedError

    @property
    def calls_tools(self) -> bool:
        return self._calls_tools

    @property
    def sees(self) -> bool:  # type: ignore[override]
        return not self._is_text_only and self.reported_sight is not False

    @property
    def reported_sight(self) -> bool | None:
        """Whether the provider says that the model takes pictures, or None if it does not say."""
        return None

    def open(self) -> Chat:
        return _Chat(self)

    async def think(self, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> Thought:
        text = await self._whole(Request(entries, tools), response := Response())
        return Thought(text, response.calls, {} if response.calls else response.opaque)

    async def judge(self, instructions: str, text: str, schema: dict[str, Any]) -> Any:
        system = f"{instructions}\nAnswer with JSON of this schema: {json.dumps(schema)}"
        messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
        answer = await self._whole(Request(messages, schema=schema), Response())
        try:
            return json.loads(answer[answer.find("{") : answer.rfind("}") + 1])
        except ValueError:
            raise ProviderError(f"{self.name} did not answer in JSON.", "request") from None

    async def talk(self, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> AsyncGenerator[Piece]:
        """Stream a reply of at most `llm_max_tokens`, and then its calls.

        Pictures that are refused would fail each later turn too. So the newest is tried alone, and then none.
        """
        while True:
            try:
                async with aclosing(self._talk(entries, tools)) as pieces:
                    async for piece in pieces:
                        yield piece
                return
            except _PicturesRefused as error:
                log.warning("%s It is asked again with fewer pictures.", error)
                entries = without_pictures(entries, keep=int(sum(map(count_pictures, entries)) > 1))

    async def _talk(self, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> AsyncGenerator[Piece]:
        was_capped = False
        while True:
            allowance = THINKING_TOKENS * self.thinks
            request, response, text = Request(entries, tools, self._max_tokens + allowance), Response(), ""
            longest = self._longest_answer()
            async with aclosing(self._checked(request, response)) as pieces:
                async for piece in pieces:
                    yield piece
                    text += piece or ""
                    if len(text) > longest and len(without_thinking(text).strip()) > longest:
                        response.ending = "cap"
                        break
            if response.ending != "cap" or (has_answer(text) and not response.calls):
                break
            was_capped = self.thinks = True
            if text or allowance:  # what has been passed on cannot be taken back
                what = "a tool call was whole" if response.calls else "it had said a word"
                advice = "Raise llm_max_tokens."
                raise ProviderError(
                    f"{self.name} reached its cap of tokens before {what}. {advice}", "request"
                )
        self._refuse_mere_thinking(text, response)
        if response.ending == "cap":
            log.warning("A reply was cut off at %d tokens (llm_max_tokens).", self._max_tokens)
        elif was_capped:
            log.warning(
                "%s used up its %d tokens before a word, so it is given more.", self.name, self._max_tokens
            )
        for call in response.calls:
            yield call

    def _longest_answer(self) -> float:
        """Return the characters after which a reply is ended here, since the server has not ended it."""
        if self.thinks:
            return CHARACTERS_PER_TOKEN * self._max_tokens
        return math.inf if self._has_cap_option else IGNORED_CAP * CHARACTERS_PER_TOKEN * self._max_tokens

    async def _whole(self, request: Request, response: Response) -> str:
        text = ""
        async with aclosing(self._checked(request, response)) as pieces:
            async for piece in pieces:
                if len(text := text + (piece or "")) > LONGEST_THOUGHT:
                    raise ThoughtTooLong
        if response.ending == "cap":
            raise ProviderError(f"{self.name} reached its cap of tokens before it had finished.", "request")
        self._refuse_mere_thinking(text, response)
        return without_thinking(text)

    def _refuse_mere_thinking(self, text: str, response: Response) -> None:
        if closing_tag(text) and not (has_answer(text) or response.calls):
            raise ProviderError(f"{self.name} stopped in the middle of its thinking.", "request")

    async def _checked(self, request: Request, response: Response) -> AsyncGenerator[str | None]:
        """Stream a request unless a Retry-After forbids it, record its use, and raise if it ends badly."""
        self._rate_limit.raise_if_limited()
        written = ""
        try:
            async with aclosing(self.stream(request, response)) as pieces:
                async for piece in pieces:
                    written += piece or ""
                    yield piece
        except ProviderError as error:
            if isinstance(error, ErrorAnswer) and not written and any(map(count_pictures, request.entries)):
                self._raise_if_for_pictures(error, request)
            self._rate_limit.note(error)
            raise
        finally:
            if response.accepted:
                record_usage(self._usage(request, response, written))
        if response.ending is None:
            raise self.account.dropped(
                "its answer was not whole" if written or response.calls else "its answer was empty"
            )
        if response.ending == "refused":
            raise ProviderError(
                f"{self.name} refused to answer ({response.reason or 'no reason given'}).", "request"
            )

    def _raise_if_for_pictures(self, error: ErrorAnswer, request: Request) -> None:
        """Raise an error that concerns only this request, whatever its status was, if pictures caused it."""
        said = quoted(error.status, error.words)
        if shows_text_only(error, request.entries, request.tools):
            self._is_text_only = True
            log.warning("%s cannot see images %s.", self.name, said)
            raise CannotSee("chat model" if self.account.role == "llm" else self.account.role) from None
        if blames_pictures(error):
            raise _PicturesRefused(f"{self.name} refuses the request's images {said}.", "request") from None

    def _usage(self, request: Request, response: Response, written: str) -> Usage:
        """Return the provider's figures. A stream that is dropped early has none, so they are estimated."""
        usage = Usage(
            self.account.role,
            self.name,
            response.input_tokens or 0,
            response.cached_tokens,
            response.output_tokens or 0,
        )
        if response.input_tokens is None:
            tokens = sum(map(tokens_of_message, request.entries)) + tokens_of_tools(request.tools)
            usage = replace(usage, input_tokens=tokens, estimated=True)
        if response.output_tokens is None:
            tokens = tokens_of_text(written + "".join(call.arguments for call in response.calls))
            usage = replace(usage, output_tokens=tokens, estimated=True)
        return usage


class _Chat(Chat):
    def __init__(self, model: HostedModel) -> None:
        self._model = model

    async def reply(self, messages: Sequence[Message]) -> AsyncGenerator[str]:
        async with aclosing(self._model.talk(messages, ())) as pieces:
            async for piece in pieces:
                if isinstance(piece, str):
                    yield piece

    def act(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> AsyncGenerator[Piece]:
        return self._model.talk(messages, tools)
