"""A second model that takes over while the first one's endpoint fails."""

import asyncio
import logging
import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any, Generic, TypeVar

from voice_server.engines.fitting import TurnTooLong, fitted, fitted_for, room_of
from voice_server.engines.limits import LAG_TIMEOUTS, limited_text
from voice_server.engines.protocols import (
    Chat,
    ChatModel,
    Engine,
    Entry,
    Message,
    ModelFiles,
    Piece,
    Reasoner,
    Thought,
    ToolSpec,
    calls_tools,
    sees,
)
from voice_server.engines.sight import CannotSee, without_pictures
from voice_server.engines.thinking import has_answer
from voice_server.engines.tokens import tokens_of_message, tokens_of_tools
from voice_server.errors import ProviderError

log = logging.getLogger("voice_server")
E = TypeVar("E", bound=Engine)
T = TypeVar("T")
P = TypeVar("P", bound=Piece)
REST_SECONDS = 30  # before the first is tried again
SHARE_OF_TIMEOUT = 0.5  # that the first gets; the rest is the second's


class Pair(Engine, Generic[E]):
    """An engine and its fallback.

    After the first fails, the second answers for `REST_SECONDS`, or for as long as the provider asks. A
    failure that concerns one request moves only that request.
    """

    owns_second = True  # if not, it is another pair's, which starts and closes it

    def __init__(self, role: str, first: E, second: E, timeout: float) -> None:
        self._role, self.first, self.second = role, first, second
        self.first_timeout = SHARE_OF_TIMEOUT * timeout
        self._rests_until = -math.inf

    @property
    def fallen_back(self) -> bool:
        return asyncio.get_running_loop().time() < self._rests_until

    def fall_back(self, error: Exception) -> None:
        cause = str(error) or f"It said nothing for {self.first_timeout:g} s."
        if isinstance(error, ProviderError) and error.concerns == "request":
            log.warning("The %s failed, and its fallback answers this request: %s", self._role, cause)
            return
        rest = getattr(error, "retry_after", None) or REST_SECONDS
        log.warning("The %s failed, and its fallback answers for %.0f s: %s", self._role, rest, cause)
        self._rests_until = asyncio.get_running_loop().time() + rest

    def files(self) -> Sequence[ModelFiles]:
        return [files for engine in self._owned for files in engine.files()]

    async def start(self) -> None:
        for outcome in await asyncio.gather(
            *(engine.start() for engine in self._owned), return_exceptions=True
        ):
            if outcome:
                raise outcome

    async def aclose(self) -> None:
        await asyncio.gather(*(engine.aclose() for engine in self._owned))

    @property
    def _owned(self) -> list[E]:
        return [self.first, self.second] if self.owns_second else [self.first]


class ChatModelPair(Pair[ChatModel], ChatModel):
    """A chat model and its fallback. Prompts are written for the first, and fitted to the second."""

    def __init__(self, first: ChatModel, second: ChatModel, timeout: float, *, reply_tokens: int = 0) -> None:
        super().__init__("chat model", first, second, timeout)
        self.small, self._reply_tokens = first.small, reply_tokens

    @property
    def context_tokens(self) -> int | None:  # type: ignore[override]
        return getattr(self.first, "context_tokens", None)

    @property
    def calls_tools(self) -> bool:
        return calls_tools(self.first) and (not self.fallen_back or calls_tools(self.second))

    @property
    def sees(self) -> bool:  # type: ignore[override]
        return sees(self.second if self.fallen_back else self.first)

    def limited(self, pieces: AsyncGenerator[P]) -> AsyncGenerator[P]:
        """Limit the first's response, so that the second takes over from one that never ends."""
        return limited_text(pieces, self._reply_tokens, LAG_TIMEOUTS * self.first_timeout)

    def for_first(self, messages: Sequence[Message]) -> Sequence[Message]:
        """Take out any pictures that the first cannot see: the prompt may have been made for the second."""
        return messages if sees(self.first) else without_pictures(messages)

    def for_second(self, messages: Sequence[Message], tools: Sequence[ToolSpec] = ()) -> Sequence[Message]:
        """Fit a prompt to the second model's context and sight, without tool messages if it is small."""
        if not sees(self.second):
            messages = without_pictures(messages)
        if self.second.small:
            messages, tools = _without_tools(messages), ()
        if not (context := self.second.context_tokens):
            return messages
        system, *talk = messages
        room = context - self._reply_tokens - tokens_of_message(system) - tokens_of_tools(tools)
        try:
            return [system, *fitted(talk, room, "llm_context_tokens")]
        except TurnTooLong:
            return [system, *fitted(without_pictures(talk), room, "llm_context_tokens")]

    def open(self) -> Chat:
        return _ChatPair(self)


class _ChatPair(Chat):
    def __init__(self, models: ChatModelPair) -> None:
        self._models, self._first, self._second = models, models.first.open(), models.second.open()

    def reply(self, messages: Sequence[Message]) -> AsyncGenerator[str]:
        return self._either(lambda chat, shown: chat.reply(shown), messages, ())

    def act(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> AsyncGenerator[Piece]:
        def ask(chat: Chat, shown: Sequence[Message]) -> AsyncGenerator[Piece]:
            is_small = chat is self._second and self._models.second.small
            return chat.reply(shown) if is_small else chat.act(shown, tools)

        return self._either(ask, messages, tools)

    async def prefill(self, messages: Sequence[Message]) -> None:
        if self._models.fallen_back:
            await self._second.prefill(self._models.for_second(messages))
        else:
            await self._first.prefill(self._models.for_first(messages))

    def close(self) -> None:
        self._first.close()
        self._second.close()

    async def _either(
        self,
        ask: Callable[[Chat, Sequence[Message]], AsyncGenerator[P]],
        messages: Sequence[Message],
        tools: Sequence[ToolSpec],
    ) -> AsyncGenerator[P]:
        """Stream from the first model, or from the second if the first fails before it has answered."""
        models, begun = self._models, False
        if not models.fallen_back:
            try:
                async with aclosing(models.limited(ask(self._first, models.for_first(messages)))) as pieces:
                    async with asyncio.timeout(models.first_timeout):
                        opening = await _up_to_an_answer(pieces)
                    begun = True
                    for piece in opening:
                        yield piece
                    async for piece in pieces:
                        yield piece
                return
            except StopAsyncIteration:
                if messages[-1]["role"] == "tool":  # a result may need no words
                    return
                models.fall_back(ProviderError("Its reply had nothing in it to say.", "request"))
            except CannotSee:  # nothing is wrong with it, and the next prompt will have no pictures
                raise
            except Exception as error:
                models.fall_back(error)
                if begun:  # the second would say those words again
                    raise
        async with aclosing(ask(self._second, models.for_second(messages, tools))) as rest:
            async for piece in rest:
                yield piece


async def _up_to_an_answer(pieces: AsyncGenerator[T]) -> list[T]:
    """Read pieces up to the first word or call. Raise `StopAsyncIteration` if none comes."""
    read: list[T] = []
    text = ""
    while not has_answer(text):
        read.append(piece := await anext(pieces))
        if not isinstance(piece, str):
            break
        text += piece
    return read


def _without_tools(messages: Sequence[Message]) -> list[Message]:
    """Return the messages without tool calls or their results."""
    said = [each for each in messages if each["role"] != "tool" and each.get("content")]
    return [{"role": each["role"], "content": each["content"]} for each in said]


class ReasonerPair(Pair[Reasoner], Reasoner):
    """A reasoner and its fallback. `small` and `context_tokens` are those of the one last used."""

    def __init__(self, first: Reasoner, second: Reasoner, timeout: float) -> None:
        super().__init__("reasoner", first, second, timeout)
        self._use(first)

    @property
    def context_tokens(self) -> int:  # type: ignore[override]
        return self._in_use.context_tokens

    def room(self, system: Entry, tools: Sequence[ToolSpec]) -> int:
        return room_of(self._in_use, system, tools)

    async def ready(self) -> None:
        await self._use(self.second if self.fallen_back else self.first).ready()

    async def think(self, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> Thought:
        most = max(self.first.context_tokens, self.second.context_tokens)

        def ask(reasoner: Reasoner) -> Awaitable[Thought]:
            has_less = reasoner.context_tokens < most
            return reasoner.think(fitted_for(reasoner, entries, tools) if has_less else entries, tools)

        return await self._either(ask)

    async def judge(self, instructions: str, text: str, schema: dict[str, Any]) -> Any:
        return await self._either(lambda reasoner: reasoner.judge(instructions, text, schema))

    async def prefill(self, system: Entry, tools: Sequence[ToolSpec]) -> None:
        await self.first.prefill(system, tools)

    def _use(self, reasoner: Reasoner) -> Reasoner:
        self.small, self._in_use = reasoner.small, reasoner
        return reasoner

    async def _either(self, ask: Callable[[Reasoner], Awaitable[T]]) -> T:
        if not self.fallen_back:
            try:
                async with asyncio.timeout(self.first_timeout):
                    return await ask(self._use(self.first))
            except Exception as error:
                self.fall_back(error)
        await self._use(self.second).ready()
        return await ask(self.second)
