"""The embedded reasoner: a second llama.cpp, at the lowest priority, that picks tools under a grammar."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from itertools import takewhile
from typing import Any

from voice_server.engines.protocols import Entry, Message, ModelFiles, Reasoner, Thought, ToolCall, ToolSpec
from voice_server.engines.scheduler import Scheduler
from voice_server.engines.tokens import tokens_of_message
from voice_server.errors import EngineError
from voice_server.settings import Settings

from ..embedder import Embedder
from . import engine
from .client import completion
from .grounding import has_new_number, made_up
from .process import LlamaProcess, Loading
from .tool_prompt import messages_for, schema_for, thought_in

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
CONTEXT_TOKENS = 3072
MOST_TOKENS = 300
THINKING, JUDGING = 0, 1  # slots, so that neither prompt pushes the other out of the cache
CANNOT_HELP = "Sorry, I'm not sure how to help with that."
SAYING = re.compile(r'\s*\{\s*"say":\s*"')
SENTENCE = re.compile(r"(?!Error:|Not run:|The caller )[A-Z\d]\S*( [^\s{}]+){2,35}[.!]")
FIT_MARGIN = 0.25  # a tool that fits this much worse than the best is probably a slip
CLEAR_FIT = 0.3  # a request this near to a tool is not to be answered without one


class LlamaReasoner(Reasoner):
    """A small reasoner whose choices are checked against the conversation and an embedder."""

    small = True

    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        default = engine.DEFAULT_MODEL if settings.arrangement == "single" else DEFAULT_MODEL
        self._process = LlamaProcess(
            "reasoner", settings.reasoner_model or default, settings, scheduler.threads, background=True
        )
        self.context_tokens = settings.reasoner_context_tokens or CONTEXT_TOKENS
        self._slots = 2 if settings.risk_review else 1
        self._embedder = Embedder(settings)
        self._loading = Loading(self._process, self._load)

    def files(self) -> Sequence[ModelFiles]:
        return [self._process.files, self._embedder.model]

    def room(self, system: Entry, tools: Sequence[ToolSpec]) -> int:
        return self.context_tokens - sum(map(tokens_of_message, messages_for([system], tools))) - MOST_TOKENS

    async def ready(self) -> None:
        """Wait until the model is fetched and loaded. Start its process again if it has died."""
        await self._loading.wait()

    async def aclose(self) -> None:
        await self._loading.aclose()

    async def prefill(self, system: Entry, tools: Sequence[ToolSpec]) -> None:
        async for _ in self._stream(
            messages_for([system, {"role": "user", "content": "So"}], tools), max_tokens=1
        ):
            pass

    async def think(self, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> Thought:
        """Take one step. Where the model's first choice is plainly wrong, ask again with fewer choices."""
        step = self._after_result if entries[-1]["role"] == "tool" else self._after_request
        return await step(entries, tools)

    async def judge(self, instructions: str, text: str, schema: dict[str, Any]) -> Any:
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": text}]
        pieces = self._stream(messages, json_schema=schema, id_slot=min(JUDGING, self._slots - 1))
        return _parsed("".join([piece async for piece in pieces]))

    async def _after_request(self, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> Thought:
        messages, fits = messages_for(entries, tools), await asyncio.to_thread(self._fits, entries, tools)
        best = max(tools, key=lambda tool: fits[tool.name])
        request = entries[-1]["content"]
        # With a new number after an earlier result, the model would only put that number into its old answer.
        renumbered = len(entries) > 2 and has_new_number(request, entries[1:-1])
        clear = (fits[best.name] >= CLEAR_FIT or renumbered) and not request.startswith("(")
        thought = await self._choose(messages, tools, may_answer=not clear)
        if thought.calls and (chosen := thought.calls[0].name) != best.name:
            unfounded = made_up(thought, entries, tools)
            if unfounded or (clear and fits[best.name] - fits[chosen] > FIT_MARGIN):
                second = await self._choose(messages, [best] * clear, may_answer=not clear)
                thought = second if unfounded or not made_up(second, entries, tools) else thought
        if missing := made_up(thought, entries, tools):
            return Thought(f"What is the {missing.replace('_', ' ').replace(' id', ' number')}?")
        return Thought(CANNOT_HELP) if has_new_number(thought.text, entries) else thought

    async def _after_result(self, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> Thought:
        messages, ready_made = messages_for(entries, tools), _ready_made(entries)
        thought = await self._choose(messages, tools, ready_made=ready_made)
        if thought.calls and (_repeats(thought.calls[0], entries) or made_up(thought, entries, tools)):
            return Thought(ready_made) if ready_made else await self._choose(messages, [])
        return thought

    async def _choose(
        self,
        messages: list[Message],
        among: Sequence[ToolSpec],
        *,
        may_answer: bool = True,
        ready_made: str = "",
    ) -> Thought:
        """Have the model call one of the tools `among`, or answer.

        If it begins an answer, `ready_made` is returned instead, which saves the seconds of writing one.
        """
        text = ""
        async with aclosing(
            self._stream(messages, json_schema=schema_for(among, may_answer=may_answer))
        ) as pieces:
            async for piece in pieces:
                if SAYING.match(text := text + piece) and ready_made:
                    return Thought(ready_made)
        return thought_in(_parsed(text))

    async def _load(self) -> None:
        await asyncio.to_thread(self._embedder.model.fetch)
        await asyncio.to_thread(self._embedder.load)
        await self._process.fetch_in_subprocess()
        await self._process.start(self._slots, self.context_tokens)

    def _fits(self, entries: Sequence[Entry], tools: Sequence[ToolSpec]) -> dict[str, float]:
        """Score each tool against the caller's last words or, if better, all their words of this request."""
        open_entries = takewhile(lambda entry: not _is_final_answer(entry), reversed(entries))
        said = [entry["content"] for entry in open_entries if entry["role"] == "user"]
        texts = {said[0], " ".join(reversed(said))}
        return {tool.name: max(self._embedder.fit(text, tool) for text in texts) for tool in tools}

    def _stream(self, messages: list[Message], **options: Any) -> AsyncGenerator[str]:
        # With progress reports the server notices a closed request during a long prefill.
        request = {"id_slot": THINKING, "max_tokens": MOST_TOKENS, "temperature": 0, "return_progress": True}
        return completion(self._process.client, messages, request | options)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except ValueError:
        raise EngineError(f"Its answer was cut off at {MOST_TOKENS} tokens.") from None


def _is_final_answer(entry: Entry) -> bool:
    return entry["role"] == "assistant" and "tool_calls" not in entry and not entry["content"].endswith("?")


def _ready_made(entries: Sequence[Entry]) -> str:
    """Return the result of a request's only tool if that is a short sentence already, or else ""."""
    only = len(entries) > 3 and entries[-3]["role"] == "user"
    return str(entries[-1]["content"]) if only and SENTENCE.fullmatch(entries[-1]["content"]) else ""


def _repeats(call: ToolCall, entries: Sequence[Entry]) -> bool:
    """Return whether the same call has been made since the caller last spoke."""
    last_request = max(index for index, entry in enumerate(entries) if entry["role"] == "user")
    made = (each["function"] for entry in entries[last_request:] for each in entry.get("tool_calls", []))
    return {"name": call.name, "arguments": call.arguments} in made
