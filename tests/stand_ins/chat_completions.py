"""OpenAI's Chat Completions API. Requests and answers are checked against the SDK's types."""

import json
import re
import secrets
from dataclasses import replace

from openai.types import Model
from openai.types.chat import ChatCompletion, ChatCompletionChunk, completion_create_params

from .model_server import (
    CACHED_TOKENS,
    DROP,
    INPUT_TOKENS,
    KEY,
    MODEL,
    STALL,
    ModelServer,
    Refusal,
    parts_in,
    schema_in,
    text_of,
)
from .openai_types import is_strict, lacks_items, mismatch

FINISHES = {"cap": "length", "filter": "content_filter"}


class ChatCompletions(ModelServer):
    """The API as OpenAI serves it for a model that does not reason."""

    key, models, thinking = KEY, (MODEL, "another-model"), 0
    has_public_list, cap_fields = False, ("max_completion_tokens", "max_tokens")

    def respond(self, seen):
        if seen.method == "POST" or not self.has_public_list:
            self.check_key(seen)
        if (seen.method, seen.path) == ("POST", f"{self.prefix}/chat/completions"):
            return self.complete(seen.body)
        listed = [
            Model(id=name, created=1, object="model", owned_by="them").to_dict() for name in self.models
        ]
        pages = {f"{self.prefix}/models/{each['id']}": each for each in listed}
        if self.models:
            pages[f"{self.prefix}/models"] = {"object": "list", "data": listed}
        if seen.method != "GET" or seen.path not in pages:
            raise Refusal(404, "Not found.")
        return pages[seen.path]

    def check_key(self, seen):
        if seen.headers.get("authorization") != f"Bearer {self.key}":
            raise Refusal(401, "Incorrect API key provided.", code="invalid_api_key")

    def check_model(self, name):
        if name != MODEL:
            raise Refusal(404, f"The model `{name}` does not exist.", code="model_not_found")

    def check_dialect(self, body):
        """Enforce a server's own rules, and take its own fields out of this copy of the request."""
        self.require("reasoning_effort" not in body, "Unrecognized request argument: reasoning_effort")

    def check_schemas(self, tools, form):
        self.require(not any(map(lacks_items, tools.values())), "Invalid schema: array schema missing items.")
        is_sound = not form.get("strict") or is_strict(form["schema"])
        self.require(is_sound, "Invalid schema for response_format: it is not strict.", "response_format")

    def complete(self, sent):
        self.check_model(sent.get("model"))
        if sent.keys() == {"model"}:  # how a client tries its key for nothing
            raise Refusal(400, "Missing required parameter: 'messages'.", "messages")
        self.check_dialect(body := json.loads(json.dumps(sent)))
        kind = "Streaming" if body.get("stream") else "NonStreaming"
        problem = mismatch(body, getattr(completion_create_params, f"CompletionCreateParams{kind}"))
        self.require(not problem, problem)
        self.require(body.get("stream") or "stream_options" not in body, "stream_options needs stream.")
        self.require(body.get("tools") != [], "Invalid 'tools': empty array.")
        self.check_order(messages := body["messages"])
        tools = {each["function"]["name"]: each["function"]["parameters"] for each in body.get("tools", [])}
        self.check_schemas(tools, body.get("response_format", {}).get("json_schema", {}))
        self.look_at_urls([part["image_url"]["url"] for part in parts_in(messages, "image_url")])
        said = text_of(messages[-1]["content"])
        result = said if messages[-1]["role"] == "tool" else None
        answer = self.next_answer(sent, said, result, tools, schema_in(text_of(messages[0]["content"])))
        if body.get("reasoning_effort") != "none":
            answer = replace(answer, thinking=answer.thinking or self.thinking)
        answer = answer.within(next(filter(None, map(body.get, self.cap_fields)), None))
        if not body.get("stream"):
            return self.whole(answer)
        return "text/event-stream", self.events(answer, body.get("stream_options", {}).get("include_usage"))

    def look_at_urls(self, urls):
        self.look_at([re.sub("^data:image/(jpeg|png|webp|gif);base64,", "", url) for url in urls])

    def check_order(self, messages):
        self.require(messages, "Invalid 'messages': empty array.")
        awaited = set()
        for message in messages:
            if message["role"] == "tool":
                self.require(message["tool_call_id"] in awaited, "A tool message must answer a call.")
                awaited.remove(message["tool_call_id"])
                continue
            self.require(not awaited, "Each tool call must be followed by a tool message.")
            awaited = {call["id"] for call in message.get("tool_calls", [])}
            self.require(all(len(each) <= 40 for each in awaited), "Invalid tool call id: string too long.")
            self.require(awaited or message.get("content") is not None, "Invalid value for 'content'.")
        self.require(not awaited, "Each tool call must be followed by a tool message.")

    def deltas(self, answer):
        yield {"role": "assistant", "content": ""}
        for word in answer.words:
            yield {"refusal" if answer.ending == "refusal" else "content": word}
        for index, (name, arguments) in enumerate(answer.calls):
            first = {"index": index, "id": f"call_{secrets.token_hex(12)}", "type": "function"}
            yield {"tool_calls": [first | {"function": {"name": name, "arguments": ""}}]}
            for part in re.findall(".{1,7}", json.dumps(arguments)):
                yield {"tool_calls": [{"index": index, "function": {"arguments": part}}]}

    def in_dialect(self, chunk, answer):
        """Return a chunk that fits the SDK's type as this server would write it."""
        return chunk

    def events(self, answer, with_usage):
        def event(choices, **more):
            chunk = _head("chat.completion.chunk") | {"choices": choices} | more
            ChatCompletionChunk.model_validate(chunk)
            return f"data: {json.dumps(self.in_dialect(chunk, answer))}\n\n"

        if answer.ending == "nothing":
            return
        yield from (event([{"index": 0, "delta": delta}]) for delta in self.deltas(answer))
        if answer.ending == "error":
            yield f"data: {json.dumps(self.error_body(Refusal(500, 'The model fell over.')))}\n\n"
            return
        if answer.ending in ("stall", "drop"):
            yield STALL if answer.ending == "stall" else DROP
        yield event([{"index": 0, "delta": {}, "finish_reason": _finish(answer)}])
        if with_usage:
            yield event([], usage=usage_of(answer))
        yield "data: [DONE]\n\n"

    def whole(self, answer):
        message = {"role": "assistant", "refusal" if answer.ending == "refusal" else "content": answer.text}
        choice = {"index": 0, "message": message, "finish_reason": _finish(answer)}
        completion = _head("chat.completion") | {"choices": [choice], "usage": usage_of(answer)}
        return ChatCompletion.model_validate(completion).to_dict()


def _head(kind):
    return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": MODEL}


def _finish(answer):
    return FINISHES.get(answer.ending, "tool_calls" if answer.calls else "stop")


def usage_of(answer):
    return {
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": answer.tokens,
        "total_tokens": INPUT_TOKENS + answer.tokens,
        "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
    }
