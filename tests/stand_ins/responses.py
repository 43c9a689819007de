"""OpenAI's Responses API. Requests and events are checked against the SDK's types."""

import json
import re
import secrets
from dataclasses import replace
from itertools import count

from openai.types import responses as types
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from .chat_completions import ChatCompletions
from .model_server import (
    CACHED_TOKENS,
    DROP,
    INPUT_TOKENS,
    MODEL,
    STALL,
    Refusal,
    parts_in,
    schema_in,
    text_of,
)
from .openai_types import is_strict, lacks_items, mismatch

THINKING = {"none": 0, "minimal": 20}  # tokens by effort; any other takes 300


class Responses(ChatCompletions):
    """A model that reasons at these `efforts`, or with none does not. It stores nothing between requests."""

    def __init__(self, *script, efforts=("none", "low", "medium", "high")):
        super().__init__(*script)
        self.efforts = efforts
        self.reasoning = {}  # the items that it has given, by id
        self.phases, self._follower, self._reasoning_of = {}, {}, {}

    def respond(self, seen):
        if (seen.method, seen.path) != ("POST", f"{self.prefix}/responses"):
            self.require(not seen.path.endswith("/chat/completions"), "Use /v1/responses.")
            return super().respond(seen)
        self.check_key(seen)
        if (body := seen.body).get("model") != MODEL:
            raise Refusal(400, "The requested model does not exist.", "model", "model_not_found")
        if body.keys() == {"model"}:  # how a client tries its key for nothing
            raise Refusal(400, "Missing required parameter: 'input'.", "input")
        self.require(not (problem := mismatch(body, ResponseCreateParamsStreaming)), problem)
        self.require(body.get("store") is False, "The response would be stored.")
        cap = body.get("max_output_tokens")
        self.require(cap is None or cap >= 16, "Expected a value >= 16.", "max_output_tokens")
        thinking = self._thinking(body)
        self._check_items(items := body["input"])
        self.look_at_urls([part["image_url"] for part in parts_in(items, "input_image")])
        tools, form = body.get("tools", []), body.get("text", {}).get("format", {})
        for tool in tools:
            self.require(not lacks_items(tool["parameters"]), "array schema missing items.", "tools")
            self.require(tool["strict"] is False or is_strict(tool["parameters"]), "Not strict.", "tools")
        is_sound = not form.get("strict") or is_strict(form["schema"])
        self.require(is_sound, "Invalid schema for response_format.", "text.format.schema")
        answer = self.next_answer(
            body,
            text_of(items[-1].get("content")),
            items[-1].get("output"),
            {tool["name"]: tool["parameters"] for tool in tools},
            form.get("schema") or schema_in(text_of(items[0].get("content"))),
        )
        answer = replace(answer, thinking=answer.thinking or thinking).within(cap)
        return "text/event-stream", self._events(answer)

    def _thinking(self, body):
        effort = body.get("reasoning", {}).get("effort")
        if not self.efforts:
            message = "Unsupported parameter: 'reasoning.effort' is not supported with this model."
            self.require(not effort, message, "reasoning.effort", "unsupported_parameter")
            self.require(
                not body.get("include"), "Encrypted content is not supported with this model.", "include"
            )
            return 0
        message = f"Unsupported value: '{effort}' is not supported with the '{MODEL}' model. "
        message += f"Supported values are: {', '.join(map(repr, self.efforts))}."
        self.require(effort in (None, *self.efforts), message, "reasoning.effort", "unsupported_value")
        return THINKING.get(effort, 300)

    def _check_items(self, items):
        self.require(items, "Missing input.", "input")
        ids = [item["id"] for item in items if "id" in item]
        self.require(len(ids) == len({*ids}), "Duplicate item found.", "input")
        awaited = set()
        for item, following in zip(items, [*items[1:], {}], strict=True):
            name, kind = item.get("id"), item.get("type", "message")
            if kind == "reasoning":
                self.require(item.get("encrypted_content"), f"Item with id '{name}' not found.", status=404)
                message = f"The encrypted content for item {name} could not be verified."
                self.require(item == self.reasoning.get(name), message, code="invalid_encrypted_content")
                message = (
                    f"Item '{name}' of type 'reasoning' was provided without its required following item."
                )
                self.require(following.get("id") == self._follower.get(name, ""), message, "input")
            elif needed := self._reasoning_of.get(name):
                message = (
                    f"Item '{name}' of type '{kind}' was provided without its required 'reasoning' item."
                )
                self.require(needed in ids[: ids.index(name)], message, "input")
            if name in self.phases:
                self.require(item.get("phase") == self.phases[name], "The message has lost its phase.")
            if kind == "function_call":
                self.require(0 < len(item["call_id"]) <= 64, "Invalid call_id.", "input")
                awaited.add(item["call_id"])
            elif kind == "function_call_output":
                self.require(
                    item["call_id"] in awaited, "No tool call found for function call output.", "input"
                )
                awaited.remove(item["call_id"])
            elif item.get("role") == "assistant" and not isinstance(item["content"], str):
                self.require(
                    all(part["type"] == "output_text" for part in item["content"]), "Not output_text."
                )
        self.require(not awaited, "No tool output found for function call.", "input")

    def _output(self, answer):
        def new(prefix, kind, **fields):
            return {"id": f"{prefix}_{secrets.token_hex(12)}", "type": kind, **fields}

        items = []
        texts = answer.text.split(" | ") if answer.text else []  # a bar parts two messages
        for at, text in enumerate(texts, 1):
            part = {"type": "output_text", "text": text, "annotations": []}
            part = {"type": "refusal", "refusal": text} if answer.ending == "refusal" else part
            items.append(item := new("msg", "message", role="assistant", status="completed", content=[part]))
            if self.efforts:
                phase = "commentary" if answer.calls or at < len(texts) else "final_answer"
                item["phase"] = self.phases[item["id"]] = phase
        for name, arguments in answer.calls:
            call = {
                "call_id": f"call_{secrets.token_hex(12)}",
                "name": name,
                "arguments": json.dumps(arguments),
            }
            items.append(new("fc", "function_call", status="completed", **call))
        if not answer.thinking:
            return items
        reasoning = new("rs", "reasoning", summary=[], encrypted_content=secrets.token_urlsafe(60))
        self.reasoning[reasoning["id"]] = reasoning
        self._follower[reasoning["id"]] = items[0]["id"] if items else ""
        self._reasoning_of |= {item["id"]: reasoning["id"] for item in items}
        return [reasoning, *items]

    def _events(self, answer):
        numbers, items = count(), self._output(answer)

        def event(kind, name, **fields):
            fields |= {"type": name, "sequence_number": next(numbers)}
            getattr(types, f"Response{kind}Event").model_validate(fields)
            return f"event: {name}\ndata: {json.dumps(fields)}\n\n"

        def response(status, **fields):
            head = {"id": "resp_1", "object": "response", "created_at": 1, "model": MODEL, "status": status}
            return (
                head
                | {"output": [], "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
                | fields
            )

        if answer.ending == "nothing":
            return
        yield event("Created", "response.created", response=response("in_progress"))
        for index, item in enumerate(items):
            begun = {"reasoning": {"encrypted_content": "cut"}, "message": {"content": []}}
            added = item | begun.get(item["type"], {"arguments": ""})
            yield event("OutputItemAdded", "response.output_item.added", output_index=index, item=added)
            at = {"item_id": item["id"], "output_index": index}
            for part in item.get("content", []):
                for word in re.findall(r"\s*\S+", part.get("text") or part["refusal"]):
                    kind, more = ("TextDelta", {"logprobs": []}) if "text" in part else ("RefusalDelta", {})
                    yield event(
                        kind, f"response.{part['type']}.delta", content_index=0, delta=word, **at, **more
                    )
            for part in re.findall(".{1,7}", item.get("arguments", "")):
                yield event(
                    "FunctionCallArgumentsDelta", "response.function_call_arguments.delta", delta=part, **at
                )
            yield event("OutputItemDone", "response.output_item.done", output_index=index, item=item)
        usage = {
            "input_tokens": INPUT_TOKENS,
            "input_tokens_details": {"cached_tokens": CACHED_TOKENS, "cache_write_tokens": 0},
            "output_tokens": answer.tokens,
            "output_tokens_details": {"reasoning_tokens": answer.thinking},
            "total_tokens": INPUT_TOKENS + answer.tokens,
        }
        if answer.ending in ("stall", "drop"):
            yield STALL if answer.ending == "stall" else DROP
        elif answer.ending == "error":
            error = {"code": "server_error", "message": "The model fell over."}
            yield event("Failed", "response.failed", response=response("failed", error=error))
        elif reason := {"cap": "max_output_tokens", "filter": "content_filter"}.get(answer.ending):
            ended = response("incomplete", output=items, usage=usage, incomplete_details={"reason": reason})
            yield event("Incomplete", "response.incomplete", response=ended)
        else:
            yield event(
                "Completed", "response.completed", response=response("completed", output=items, usage=usage)
            )
