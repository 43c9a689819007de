"""Anthropic's Messages API. Requests and answers are checked against the SDK's types."""

import hashlib
import json
import re
import secrets
from dataclasses import replace
from typing import Required

from anthropic import types
from anthropic.types import message_create_params
from jsonschema import Draft202012Validator
from pydantic import TypeAdapter

from .model_server import DROP, KEY, MODEL, STALL, ModelServer, Refusal, parts_in, schema_in, text_of
from .openai_types import mismatch, schemas_in


class ImageSource(types.Base64ImageSourceParam):
    data: Required[str]  # the SDK also takes a file, which it encodes


class Image(types.ImageBlockParam):
    source: Required[ImageSource]


EVENT = TypeAdapter(types.RawMessageStreamEvent)
BLOCKS = {
    "user": {
        "text": types.TextBlockParam,
        "image": Image,
        "tool_result": types.ToolResultBlockParam,
    },
    "assistant": {
        "text": types.TextBlockParam,
        "thinking": types.ThinkingBlockParam,
        "redacted_thinking": types.RedactedThinkingBlockParam,
        "tool_use": types.ToolUseBlockParam,
    },
}
# The kinds of model, by the types of thinking that they take. The first is the default.
ALWAYS, OPTIONAL = ("adaptive",), ("adaptive", "disabled")
BETWEEN_TOOLS, BUDGETED = ("adaptive", "between_tools"), ("disabled", "enabled")
ERRORS = {
    400: "invalid_request",
    401: "authentication",
    403: "permission",
    404: "not_found",
    429: "rate_limit",
    529: "overloaded",
}
STOPS = {"cap": "max_tokens", "refusal": "refusal", "filter": "refusal"}
NOT_IN_FORMATS = {"minimum", "maximum", "multipleOf", "minLength", "maxLength", "maxItems", "oneOf"}
VERSIONS, MOST_OUTPUT = ("2023-06-01", "2026-10-21"), 12_000


class AnthropicMessages(ModelServer):
    """Signs thinking. Unless the model thinks to a budget, a signature holds only behind the same prompt."""

    prefix, key = "", KEY
    window, lifecycle, has_formats = 1_000_000, "active", True
    has_listing, counts = True, True  # a gateway may lack these routes
    account = "first"  # what another has signed is refused
    interleaves = False  # it thinks again before each call

    def __init__(self, *script, kind=ALWAYS, **options):
        super().__init__(*script, **options)
        self.kind, self.signatures, self.usages = kind, [], []
        self._together, self._cached = {}, set()

    @staticmethod
    def signatures_in(body):
        return [
            _signature(block) for message in body["messages"] for block in _blocks(message) if _thinks(block)
        ]

    def error_body(self, refusal):
        error = {"type": f"{ERRORS.get(refusal.status, 'api')}_error", "message": refusal.message}
        return types.ErrorResponse.model_validate({"type": "error", "error": error}).to_dict()

    def respond(self, seen):
        given = seen.headers.get("x-api-key") or seen.headers.get("authorization", "").removeprefix("Bearer ")
        if given != self.key:
            raise Refusal(401, "invalid x-api-key")
        self.require(seen.headers.get("anthropic-version") in VERSIONS, "anthropic-version: required")
        if seen.path == f"/v1/models/{MODEL}" and self.has_listing:
            return self.listing()
        if seen.path != "/v1/messages" and not (seen.path == "/v1/messages/count_tokens" and self.counts):
            raise Refusal(404, "Not found")
        if seen.body.get("model") != MODEL:
            raise Refusal(404, f"model: {seen.body.get('model')}")
        return self.create(seen.body) if seen.path == "/v1/messages" else {"input_tokens": 9}

    def listing(self):
        yes, no = {"supported": True}, {"supported": False}
        effort = no if self.kind == BUDGETED else yes
        kinds = {kind: {"supported": kind in self.kind} for kind in types.ThinkingTypes.model_fields}
        capabilities = dict.fromkeys(types.ModelCapabilities.model_fields, no) | {
            "effort": effort | dict.fromkeys(("low", "medium", "high", "max"), effort),
            "image_input": no if self.text_only else yes,
            "server_tools": dict.fromkeys(types.ServerToolsCapability.model_fields, no) | no,
            "structured_outputs": {"supported": self.has_formats},
            "thinking": yes | {"types": kinds},
        }
        listed = {"id": MODEL, "type": "model", "display_name": "It", "created_at": "2026-01-01T00:00:00Z"}
        listed |= {"lifecycle": self.lifecycle, "max_input_tokens": self.window, "max_tokens": MOST_OUTPUT}
        return types.ModelInfo.model_validate(listed | {"capabilities": capabilities}).to_dict(mode="json")

    def create(self, body):
        self.check_types(body)
        self.check_tools(body)
        self.check_order(messages := body["messages"])
        mode = self.check_parameters(body)
        self.check_thinking(body, mode)
        self.look_at([block["source"]["data"] for block in parts_in(messages, "image")])
        last = _blocks(messages[-1])[-1]
        tools = {tool["name"]: tool["input_schema"] for tool in body.get("tools", [])}
        schema = schema_in(text_of(body.get("system", "")))
        answer = self.next_answer(body, text_of(messages[-1]["content"]), last.get("content"), tools, schema)
        thinking = 0 if mode in ("disabled", "between_tools") else answer.thinking or 20
        return "text/event-stream", self.events(
            body, replace(answer, thinking=thinking).within(body["max_tokens"])
        )

    def check_types(self, body):
        emptied = {name: [] if name in ("messages", "tools") else value for name, value in body.items()}
        problems = [mismatch(emptied, message_create_params.MessageCreateParamsStreaming)]
        problems += [mismatch(tool, types.ToolParam, "tools") for tool in body.get("tools", [])]
        for message in body.get("messages", []):
            self.require({*message} == {"role", "content"} and message["role"] in BLOCKS, "messages: invalid")
            for block in _blocks(message):
                self.require(
                    kind := BLOCKS[message["role"]].get(block.get("type")), "content: unexpected block"
                )
                problems.append(mismatch(block, kind, "content"))
        self.require(not any(problems), next(filter(None, problems), ""))
        self.require(_is_json(body), "The request body is not valid JSON")

    def check_tools(self, body):
        names = [tool["name"] for tool in body.get("tools", [])]
        self.require(len(names) == len({*names}), "tools: Tool names must be unique.")
        for tool in body.get("tools", []):
            schema = tool["input_schema"]
            self.require(re.fullmatch(r"[\w-]{1,128}", tool["name"], re.ASCII), "name: should match pattern")
            self.require(schema.get("type") == "object", "input_schema.type: Input should be 'object'")
            self.require(
                not {"oneOf", "allOf", "anyOf"} & {*schema}, "input_schema: combinator at the top level"
            )
            is_valid = Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(schema)
            self.require(is_valid, "input_schema: JSON schema is invalid. It must match draft 2020-12")
            keys = (re.fullmatch(r"[\w.-]{1,64}", key, re.ASCII) for key in schema.get("properties", {}))
            self.require(all(keys), "input_schema.properties: Property keys should match pattern")

    def check_order(self, messages):
        self.require(messages and messages[0]["role"] == "user", "messages: the first must be the user's")
        self.require(messages[-1]["role"] == "user", "This model does not support assistant message prefill.")
        awaited, ids = [], []
        for blocks in map(_blocks, messages):
            self.require(blocks, "messages: all messages must have non-empty content")
            self.require(
                not _thinks(blocks[-1]), "The final block in an assistant message cannot be `thinking`."
            )
            results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
            is_first = all(block["type"] == "tool_result" for block in blocks[: len(results)])
            self.require(
                sorted(results) == sorted(awaited) and is_first, "`tool_use` ids need `tool_result` blocks"
            )
            ids += (awaited := [block["id"] for block in blocks if block["type"] == "tool_use"])
        self.require(len(ids) == len({*ids}), "`tool_use` ids must be unique")
        self.require(all(re.fullmatch(r"[\w-]+", each, re.ASCII) for each in ids), "id: should match pattern")

    def check_parameters(self, body):
        """Return the type of thinking that is in force."""
        thinking, output = body.get("thinking", {"type": self.kind[0]}), body.get("output_config", {})
        self.require(thinking["type"] in self.kind, "This thinking.type is not supported for this model.")
        self.require(body["max_tokens"] <= MOST_OUTPUT, f"max_tokens: it is above {MOST_OUTPUT}")
        if "budget_tokens" in thinking:
            self.require(
                1024 <= thinking["budget_tokens"] < body["max_tokens"], "max_tokens must exceed the budget"
            )
        self.require("effort" not in output or self.kind != BUDGETED, "This model does not support effort.")
        is_high = output.get("effort") in ("xhigh", "max")
        self.require(not is_high or thinking["type"] == "adaptive", "This effort needs thinking.")
        if form := output.get("format"):
            self.require(self.has_formats, "This model does not support output format.")
            for each in schemas_in(form["schema"]):
                is_closed = each.get("type") != "object" or each.get("additionalProperties") is False
                self.require(
                    is_closed and not NOT_IN_FORMATS & {*each}, "output_config.format: not supported"
                )
        blocks = [block for _, block in _flat(body)]
        self.require(all(each.get("text", "x").strip() for each in blocks), "text blocks must not be blank")
        marks = sum("cache_control" in each for each in [body, *blocks])
        self.require(marks <= 4, "A maximum of 4 blocks with cache_control may be provided.")
        return thinking["type"]

    def check_thinking(self, body, mode):
        flat, earlier = _flat(body), None
        for at, (_, block) in enumerate(flat):
            if _thinks(block):
                signed, _, seal = _signature(block).rpartition(".")
                is_ours = seal == _hash([self.account, signed, block.get("thinking", "")])
                self.require(is_ours, "Invalid `signature` in `thinking` block")
                _, prefix, follows = signed.split(".")
                is_in_place = prefix == _prefix(flat[:at]) and (not earlier or follows == _hash(earlier))
                self.require(
                    is_in_place or self.kind == BUDGETED, "The block is bound to a different conversation."
                )
                earlier = _signature(block)
        turn = []  # the assistant's messages since the user last spoke without a result
        for message in body["messages"]:
            if message["role"] == "assistant":
                turn.append(_blocks(message))
            elif _blocks(message)[0]["type"] != "tool_result":
                turn = []
        if turn and (latest := [_signature(block) for block in turn[-1] if _thinks(block)]):
            is_whole = latest == self._together.get(latest[0], latest)
            self.require(is_whole, "`thinking` blocks in the latest assistant message cannot be modified.")
        is_missing = mode == "enabled" and turn and not _thinks(turn[0][0])
        self.require(not is_missing, "A final `assistant` message must start with a thinking block.")

    def content(self, body, answer):
        flat, blocks = _flat(body), []

        def think(text):
            before = flat + [("assistant", block) for block in blocks]
            earlier = [_signature(block) for _, block in before if _thinks(block)] or [""]
            signed = f"{secrets.token_urlsafe(9)}.{_prefix(before)}.{_hash(earlier[-1])}"
            self.signatures.append(signature := f"{signed}.{_hash([self.account, signed, text or ''])}")
            shown = {"type": "thinking", "thinking": text, "signature": signature}
            blocks.append({"type": "redacted_thinking", "data": signature} if text is None else shown)

        if answer.thinking:
            think("Let me see what is wanted.")
        if answer.text:
            blocks.append({"type": "text", "text": answer.text})
        for name, arguments in answer.calls:
            if answer.thinking and self.interleaves:
                think(None)
                think("")
            call = {"id": f"toolu_{secrets.token_hex(12)}", "name": name, "input": arguments}
            blocks.append({"type": "tool_use"} | call)
        together = [_signature(block) for block in blocks if _thinks(block)]
        self._together |= dict.fromkeys(together, together)
        return blocks

    def usage(self, body):
        """A block is ten tokens. The cache holds each prefix that has ended in a mark."""
        flat = _flat(body)
        keys = [_hash(_unmarked(flat[: at + 1])) for at in range(len(flat))]
        marked = [at + 1 for at, (_, block) in enumerate(flat) if "cache_control" in block]
        last = max(marked, default=0)
        read = max((at + 1 for at in range(last) if keys[at] in self._cached), default=0)
        self._cached |= {keys[end - 1] for end in marked}
        cache = {"cache_read_input_tokens": 10 * read, "cache_creation_input_tokens": 10 * (last - read)}
        self.usages.append(usage := cache | {"input_tokens": 10 * (len(flat) - last), "output_tokens": 1})
        return usage

    def events(self, body, answer):
        if answer.ending == "nothing":
            return
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": MODEL, "content": []}
        yield _event("message_start", message=message | {"usage": self.usage(body)})
        yield 'event: ping\ndata: {"type": "ping"}\n\n'
        for index, block in enumerate(self.content(body, answer)):
            start, deltas = _streamed(block)
            yield _event("content_block_start", index=index, content_block=start)
            yield from (_event("content_block_delta", index=index, delta=delta) for delta in deltas)
            yield _event("content_block_stop", index=index)
        if answer.ending == "error":
            yield f"event: error\ndata: {json.dumps(self.error_body(Refusal(529, 'Overloaded')))}\n\n"
            return
        if answer.ending in ("stall", "drop"):
            yield STALL if answer.ending == "stall" else DROP
        delta = {"stop_reason": STOPS.get(answer.ending, "tool_use" if answer.calls else "end_turn")}
        if answer.ending == "filter":
            delta["stop_details"] = {"type": "refusal", "category": "general_harms"}
        yield _event("message_delta", delta=delta, usage={"output_tokens": answer.tokens})
        yield _event("message_stop")


def _event(kind, **fields):
    EVENT.validate_python(event := {"type": kind} | fields)
    return f"event: {kind}\ndata: {json.dumps(event)}\n\n"


def _streamed(block):
    """Return a block as it starts, and its deltas."""

    def deltas(kind, name, text, pattern=r"\s*\S+\s*"):
        return [{"type": kind, name: piece} for piece in re.findall(pattern, text)]

    match block["type"]:
        case "text":
            return block | {"text": ""}, deltas("text_delta", "text", block["text"])
        case "thinking":
            signed = {"type": "signature_delta", "signature": block["signature"]}
            return block | {"thinking": "", "signature": ""}, [
                *deltas("thinking_delta", "thinking", block["thinking"]),
                signed,
            ]
        case "tool_use":
            written = json.dumps(block["input"]) if block["input"] else ""
            return block | {"input": {}}, deltas("input_json_delta", "partial_json", written, ".{0,7}")
    return block, []


def _blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _flat(body):
    """Return the prompt's blocks in the order that they are read, each with its role."""
    system = {"role": "system", "content": body.get("system", [])}
    messages = [{"role": "tools", "content": body.get("tools", [])}, system, *body["messages"]]
    return [(message["role"], block) for message in messages for block in _blocks(message)]


def _unmarked(flat):
    return [
        (role, {name: each for name, each in block.items() if name != "cache_control"})
        for role, block in flat
    ]


def _prefix(flat):
    return _hash([each for each in _unmarked(flat) if not _thinks(each[1])])


def _thinks(block):
    return block.get("type") in ("thinking", "redacted_thinking")


def _signature(block):
    return block.get("signature", block.get("data"))


def _hash(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _is_json(body):
    try:
        return json.dumps(body, allow_nan=False, ensure_ascii=False).encode()
    except ValueError:
        return False
