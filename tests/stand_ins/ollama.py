"""Ollama: its own API, with the fields of its `api/types.go`, and its copy of Chat Completions.

Like the real one, it loads a model on demand, gives up a load whose client has left, loads again for another
context size, and keeps only some keywords of a tool's schema. Unlike it, it refuses unknown fields.
"""

import json
import threading
from dataclasses import replace
from typing import Any, Literal, Required, TypedDict

from .chat_completions import ChatCompletions
from .model_server import DROP, INPUT_TOKENS, MODEL, STALL, Refusal, schema_in
from .openai_types import mismatch

DEFAULT_CONTEXT, DEFAULT_KEEP_ALIVE, TRAINED_CONTEXT = 4096, "5m", 40_960


class Function(TypedDict, total=False):
    name: Required[str]
    arguments: Required[dict[str, Any]]
    index: int


class Call(TypedDict, total=False):
    id: str
    function: Required[Function]


class Message(TypedDict, total=False):
    role: Required[Literal["system", "user", "assistant", "tool"]]
    content: Required[str]
    thinking: str
    images: list[str]
    tool_calls: list[Call]
    tool_name: str
    tool_call_id: str


class Options(TypedDict, total=False):
    num_ctx: int
    num_predict: int
    num_gpu: int
    seed: int
    top_k: int
    top_p: float
    temperature: float
    presence_penalty: float
    frequency_penalty: float
    stop: list[str]


class ChatRequest(TypedDict, total=False):
    model: Required[str]
    messages: list[Message]
    stream: bool
    format: Literal["json"] | dict[str, Any]
    keep_alive: str | float
    tools: list[dict[str, Any]]
    options: Options
    think: bool | Literal["low", "medium", "high"]
    truncate: bool
    shift: bool


class Ollama(ChatCompletions):
    """Serves one model, which stays loading while `may_load` is clear. `url` is for its own API."""

    thinking, cap_fields = 300, ("max_tokens",)

    def __init__(self, *script, capabilities=("completion", "tools", "thinking"), parameters="", port=0):
        super().__init__(*script, port=port)
        self.capabilities, self.parameters, self.is_pulled = capabilities, parameters, True
        self.context = self.keep_alive = None  # of the model, if it is loaded
        self.loads, self.abandoned, self.tools_shown = 0, 0, {}
        self.may_load, self._scheduler = threading.Event(), threading.Lock()
        self.may_load.set()

    @property
    def url(self):
        return self.root

    def error_body(self, refusal):
        return {"error": refusal.message}

    def check_key(self, seen):
        pass

    def check_model(self, name):
        if name not in (MODEL, f"{MODEL}:latest") or not self.is_pulled:
            raise Refusal(404, f"model '{name}' not found")

    def check_dialect(self, body):
        self._show(body.get("tools", []))

    def check_schemas(self, tools, form):
        pass

    def respond(self, seen):
        match seen.method, seen.path:
            case "GET", "/":
                return "Ollama is running"
            case "GET", "/api/version":
                return {"version": "0.24.0"}
            case "GET", "/api/ps":
                loaded = {
                    "name": f"{MODEL}:latest",
                    "model": f"{MODEL}:latest",
                    "context_length": self.context,
                }
                return {"models": [loaded] if self.context else []}
            case "POST", "/api/show":
                self.check_model(seen.body["model"])
                info = {"general.architecture": "qwen3", "qwen3.context_length": TRAINED_CONTEXT}
                return {"capabilities": self.capabilities, "model_info": info, "parameters": self.parameters}
            case "POST", "/api/chat":
                return self._chat(seen)
            case "POST", "/v1/chat/completions":
                self._load(seen, {})
        return super().respond(seen)

    def _load(self, seen, body):
        self.check_model(seen.body["model"])
        wanted = min(body.get("options", {}).get("num_ctx", DEFAULT_CONTEXT), TRAINED_CONTEXT)
        with self._scheduler:
            if self.context != wanted:
                self.context = None
                while not self.may_load.is_set():
                    if seen.has_left(0.01):
                        self.abandoned += 1
                        raise Refusal(499, "client connection closed before server finished loading")
                self.context, self.loads = wanted, self.loads + 1
            self.keep_alive = body.get("keep_alive", DEFAULT_KEEP_ALIVE)

    def _show(self, tools):
        self.require(not tools or "tools" in self.capabilities, f"{MODEL} does not support tools")
        self.tools_shown = {
            each["function"]["name"]: self._kept(each["function"]["parameters"]) for each in tools
        }

    def _kept(self, schema):
        self.require(isinstance(schema, dict), "json: cannot unmarshal into a tool's property")
        kept = {
            key: schema[key] for key in ("type", "items", "description", "enum", "required") if key in schema
        }
        if "anyOf" in schema:
            kept["anyOf"] = [*map(self._kept, schema["anyOf"])]
        if "properties" in schema:
            kept["properties"] = {name: self._kept(each) for name, each in schema["properties"].items()}
        return kept

    def _chat(self, seen):
        self.require(not (problem := mismatch(body := seen.body, ChatRequest)), problem)
        can_think, messages = "thinking" in self.capabilities, body.get("messages")
        self.require(can_think or not body.get("think"), f'"{MODEL}" does not support thinking')
        self._load(seen, body)
        if not messages:
            return _line({"content": ""}, done=True, done_reason="load")
        self._show(body.get("tools", []))
        self.look_at([each for message in messages for each in message.get("images", [])])
        said, schema = messages[-1]["content"], body.get("format") or schema_in(messages[0]["content"])
        result = said if messages[-1]["role"] == "tool" else None
        answer = self.next_answer(body, said, result, self.tools_shown, schema)
        if can_think and body.get("think") is not False:
            answer = replace(answer, thinking=answer.thinking or self.thinking)
        lines = _lines(answer.within(body.get("options", {}).get("num_predict")))
        return "application/x-ndjson", (
            json.dumps(each) + "\n" if isinstance(each, dict) else each for each in lines
        )


def _line(message, **fields):
    head = {"model": MODEL, "created_at": "2026-01-01T00:00:00Z", "done": False}
    return head | {"message": {"role": "assistant", "content": ""} | message} | fields


def _lines(answer):
    if answer.ending == "nothing":
        return
    if answer.thinking:
        yield from (_line({"thinking": word}) for word in ("Let", " me", " see."))
    yield from (_line({"content": word}) for word in answer.words)
    for index, (name, arguments) in enumerate(answer.calls):
        function = {"index": index, "name": name, "arguments": arguments}
        yield _line({"tool_calls": [{"id": f"call_{index}", "function": function}]})
    if failure := {"stall": STALL, "drop": DROP, "error": {"error": "The model fell over."}}.get(
        answer.ending
    ):
        yield failure
    else:
        reason = "length" if answer.ending == "cap" else "stop"
        yield _line(
            {}, done=True, done_reason=reason, prompt_eval_count=INPUT_TOKENS, eval_count=answer.tokens
        )
