"""A language model on Ollama's own API, which can set a context size and keep a model loaded."""

import json
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any, Literal

from voice_server.engines.protocols import Chat, Entry, ToolCall, ToolSpec
from voice_server.engines.scheduler import Scheduler
from voice_server.engines.sight import CannotSee
from voice_server.engines.tokens import count_pictures
from voice_server.errors import EngineError, ProviderError
from voice_server.json_input import is_json_object
from voice_server.settings import Settings
from voice_server.tools.schemas import Schema, with_items, with_parts_changed, without_references

from ..hosted.account import Account, Maker
from ..hosted.language.model import HostedModel, Request, Response
from .server import OllamaServer

OLLAMA = Maker("Ollama", "http://127.0.0.1:11434")
FIELDS = ("model", "think", "keep_alive", "format", "truncate", "shift")  # any other option is a model's
NOTED = ("format", "pattern", "minimum", "maximum", "default")  # keywords that Ollama drops from a schema


def chat_model(settings: Settings, scheduler: Scheduler) -> "Ollama":
    return Ollama(settings, "llm", settings.engine_options.get("ollama", {}))


def reasoner(settings: Settings, scheduler: Scheduler) -> "Ollama":
    return Ollama(settings, "reasoner", settings.engine_options.get("reasoner", {}))


class Ollama(HostedModel):
    """Talks without thinking, and leaves a reasoner's thinking to the model.

    Args:
        options: Fields of a request, options of the model such as `temperature`, or Chat Completions' names.
    """

    def __init__(self, settings: Settings, role: Literal["llm", "reasoner"], options: dict[str, Any]) -> None:
        account, self._fields = Account(OLLAMA, role, settings), _request_fields(options)
        if not (model := self._fields.pop("model", None) or getattr(settings, f"{role}_model")):
            raise EngineError(f"Ollama needs a model's name. Set {account.setting('model')}.")
        super().__init__(account, f"ollama/{model}", settings)
        self._given = settings.given_context_tokens if role == "llm" else settings.reasoner_context_tokens
        self._server = OllamaServer(account, model, self._fields, self._given)
        self.thinks = bool(self._fields.get("think"))

    @property
    def context_tokens(self) -> int:  # type: ignore[override]
        return min(self._server.context_tokens, self._given or self._server.context_tokens)

    @property
    def calls_tools(self) -> bool:
        return super().calls_tools and self._server.takes_tools

    @property
    def reported_sight(self) -> bool | None:
        return self._server.takes_pictures

    async def start(self) -> None:
        await self._server.start()

    async def check(self) -> None:
        await self._server.describe()
        if self.account.role == "reasoner" and not self._server.takes_tools:
            setting = self.account.setting("model")
            raise ProviderError(
                f"{self.name} cannot call tools. Choose a model that can, in {setting}.", "settings"
            )

    async def aclose(self) -> None:
        await self._server.aclose()

    def open(self) -> Chat:
        return self._server.kept_for(super().open())

    async def stream(self, request: Request, response: Response) -> AsyncGenerator[str | None]:
        await self._server.until_loaded()
        # It may only now have been described, and some versions drop a picture without a word.
        if self.account.role == "llm" and not self.sees and any(map(count_pictures, request.entries)):
            raise CannotSee
        thinking = ""
        async with aclosing(self._server.chat(self._body(request))) as lines:
            async for line in lines:
                response.accepted, message = True, line.get("message") or {}
                thinking += message.get("thinking") or ""
                if text := message.get("content"):
                    yield text
                for call in message.get("tool_calls") or []:
                    name, arguments = call["function"]["name"], call["function"].get("arguments") or {}
                    opaque = {"ollama": {"thinking": thinking}} if thinking and not response.calls else {}
                    arguments = json.dumps(arguments, ensure_ascii=False)
                    response.calls.append(ToolCall(name, arguments, call.get("id", ""), opaque))
                    yield None
                if line.get("done"):
                    response.ending = "cap" if line.get("done_reason") == "length" else "done"
                    response.input_tokens, response.output_tokens = (
                        line.get("prompt_eval_count"),
                        line.get("eval_count"),
                    )
        self.thinks = self.thinks or bool(thinking)

    def _body(self, request: Request) -> dict[str, Any]:
        body: dict[str, Any] = {"messages": _messages(request.entries)}
        if self.account.role == "llm":
            body["think"] = "low" if self._server.always_thinks else False
        else:  # an error is better than a task that has lost its start
            body["truncate"] = False
        if request.max_tokens:
            body["options"] = {"num_predict": request.max_tokens}
        if request.schema:
            body["format"] = request.schema
        # A call that began before the model was known may offer it tools that it cannot take.
        if request.tools and (self._server.takes_tools or self.account.role == "reasoner"):
            body["tools"] = [*map(_function_spec, request.tools)]
        return body


def _request_fields(given: dict[str, Any]) -> dict[str, Any]:
    fields = {name: value for name, value in given.items() if name in FIELDS}
    options = {name: value for name, value in given.items() if name not in FIELDS}
    options |= options.pop("options", {})
    if effort := options.pop("reasoning_effort", None) or options.pop("reasoning", {}).get("effort"):
        fields["think"] = effort != "none" and effort
    for name in ("max_tokens", "max_completion_tokens"):
        if name in options:
            options["num_predict"] = options.pop(name)
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    return fields | {"options": options}


def _messages(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    messages, names = [], {}
    for entry in entries:
        content = entry.get("content") or ""
        parts: list[Entry] = [{"text": content}] if isinstance(content, str) else content
        message: Entry = {
            "role": entry["role"],
            "content": "\n".join(part["text"] for part in parts if "text" in part),
        }
        if urls := [part["image_url"]["url"] for part in parts if "image_url" in part]:
            message["images"] = [url.partition(",")[2] for url in urls]
        for call in entry.get("tool_calls", []):
            names[call["id"]], arguments = call["function"]["name"], call["function"]["arguments"]
            function = {
                "name": names[call["id"]],
                "arguments": json.loads(arguments) if is_json_object(arguments) else {},
            }
            message.setdefault("tool_calls", []).append({"id": call["id"], "function": function})
            message |= call.get("opaque", {}).get("ollama", {})
        if call_id := entry.get("tool_call_id"):
            message |= {"tool_call_id": call_id, "tool_name": names.get(call_id, "")}
        messages.append(message)
    return messages


def _function_spec(tool: ToolSpec) -> dict[str, Any]:
    parameters = _in_kept_keywords(without_references(with_items(tool.parameters)))
    return {
        "type": "function",
        "function": {"name": tool.name, "description": tool.description, "parameters": parameters},
    }


def _in_kept_keywords(schema: Schema) -> Schema:
    """Return a schema that says as much as it can in the few keywords that Ollama shows to a model."""
    schema = with_parts_changed(schema, _in_kept_keywords)
    for part in schema.pop("allOf", []):
        schema = (part if isinstance(part, dict) else {}) | schema
    if "oneOf" in schema:
        schema["anyOf"] = schema.pop("oneOf")
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if properties := schema.get("properties"):  # `true` is a schema too, but not to Ollama
        schema["properties"] = {
            name: each if isinstance(each, dict) else {} for name, each in properties.items()
        }
    if notes := [f"{key}: {schema.pop(key)}" for key in NOTED if schema.get(key) is not None]:
        schema["description"] = f"{schema.get('description', '')} ({', '.join(notes)})".strip()
    return schema
