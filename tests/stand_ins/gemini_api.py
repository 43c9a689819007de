"""Google's Gemini API. Requests and answers are checked against the SDK's models, which forbid all else."""

import base64
import hashlib
import json
import re
import secrets
from dataclasses import replace

from google.genai import types
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from .model_server import (
    CACHED_TOKENS,
    DROP,
    INPUT_TOKENS,
    KEY,
    MODEL,
    STALL,
    ModelServer,
    Refusal,
    schema_in,
    text_of,
)
from .openai_types import lacks_items

UNSIGNED = "skip_thought_signature_validator"
# The kinds of model, by the least thinking that they take.
MINIMAL, LOW, NO_BUDGET, SMALL_BUDGET = "MINIMAL", "LOW", 0, 128
STATUSES = {400: "INVALID_ARGUMENT", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}
FINISHES = {"cap": "MAX_TOKENS", "refusal": "SAFETY"}
DATA = {"text", "inlineData", "functionCall", "functionResponse"}


class GenerateContentRequest(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="forbid")
    contents: list[types.Content]
    system_instruction: types.Content | None = None
    tools: list[types.Tool] = []
    tool_config: types.ToolConfig | None = None
    safety_settings: list[types.SafetySetting] = []
    generation_config: types.GenerationConfig | None = None


class GeminiApi(ModelServer):
    """Signs the first call of each answer, or else its end, and wants the current turn's signatures back."""

    prefix, key = "", KEY
    window, methods = 1_048_576, ("generateContent", "countTokens")
    has_listing, counts = True, True  # a gateway may lack these routes
    account = "first"  # what another has signed is refused

    def __init__(self, *script, kind=MINIMAL, **options):
        super().__init__(*script, **options)
        self.kind, self.signatures = kind, []
        self.declined = []  # ways of thinking, which a client cannot know beforehand

    @staticmethod
    def signatures_in(body):
        found = [part.get("thoughtSignature") for content in body["contents"] for part in content["parts"]]
        return [each for each in found if each not in (None, UNSIGNED)]

    def error_body(self, refusal):
        status, details = refusal.code or STATUSES.get(refusal.status, "INTERNAL"), []
        if refusal.message.startswith("API key"):
            details.append({"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "API_KEY_INVALID"})
        if delay := refusal.headers.pop("Retry-After", None):  # it sends no such header
            details.append({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{delay}s"})
        return {
            "error": {
                "code": refusal.status,
                "message": refusal.message,
                "status": status,
                "details": details,
            }
        }

    def respond(self, seen):
        if seen.headers.get("x-goog-api-key") != self.key:
            raise Refusal(400, "API key not valid. Please pass a valid API key.")
        match re.sub(r"^/v1(beta)?/models/", "", seen.path).partition(":"):
            case name, "", _ if name == MODEL and self.has_listing:
                listed = {"name": f"models/{MODEL}", "inputTokenLimit": self.window, "thinking": True}
                types.Model.model_validate(listed)
                return listed | {"supportedGenerationMethods": self.methods}
            case name, _, "countTokens" if name == MODEL and self.counts:
                return {"totalTokens": 2}
            case name, _, "streamGenerateContent" if name == MODEL:
                self.require(seen.query == {"alt": "sse"}, "Without alt=sse, the answer is one array.")
                return self.generate(seen.body)
        raise Refusal(404, f"{seen.path} is not found for this API version.")

    def generate(self, body):
        try:
            GenerateContentRequest.model_validate_json(json.dumps(body, allow_nan=False))
        except (ValidationError, ValueError) as error:
            self.require(False, f"Invalid JSON payload received. {error}")
        config = body.get("generationConfig", {})
        is_json = config.get("responseMimeType") == "application/json"
        self.require(is_json or "responseJsonSchema" not in config, "A schema needs the JSON MIME type.")
        tools = self.check_tools(body)
        self.check_order(contents := body["contents"])
        self.check_signatures(contents)
        thinks = self.check_thinking(config.get("thinkingConfig", {}))
        blobs = [part["inlineData"] for each in contents for part in each["parts"] if "inlineData" in part]
        self.require(all(blob["mimeType"].startswith("image/") for blob in blobs), "Unsupported MIME type.")
        self.look_at([blob["data"] for blob in blobs])
        last = contents[-1]["parts"]
        result = last[-1].get("functionResponse", {}).get("response", {}).get("output")
        schema = schema_in(text_of(body.get("systemInstruction", {}).get("parts", [])))
        answer = self.next_answer(body, text_of(last), result, tools, schema)
        answer = replace(answer, thinking=thinks and (answer.thinking or 20))
        return "text/event-stream", self.events(answer.within(config.get("maxOutputTokens")))

    def check_tools(self, body):
        declared = [each for tool in body.get("tools", []) for each in tool["functionDeclarations"]]
        tools = {each["name"]: each.get("parametersJsonSchema", {"type": "object"}) for each in declared}
        self.require(len(tools) == len(declared), "Duplicate function declaration found.")
        for name, schema in tools.items():
            self.require(re.fullmatch(r"[A-Za-z_][\w.:-]{0,127}", name, re.ASCII), "Invalid function name.")
            self.require(schema.get("type") == "object", "The parameters schema should be of type OBJECT.")
            self.require(not lacks_items(schema), "items: missing field.")
        return tools

    def check_order(self, contents):
        self.require(contents, "contents is not specified.")
        self.require(
            contents[-1].get("role") == "user", "Requests ending with a model turn are not supported."
        )
        awaited, before = [], None
        for content in contents:
            self.require(content.get("role") in ("user", "model"), "Please use a valid role: user, model.")
            self.require(parts := content.get("parts"), "contents.parts must not be empty.")
            self.require(
                all(sum(map(bool, map(part.get, DATA))) == 1 for part in parts), "A part has one datum."
            )
            results = _named(parts, "functionResponse")
            is_whole = results == awaited and len(results) in (0, len(parts))
            self.require(is_whole, "The function response parts must be those of the function call turn.")
            if awaited := _named(parts, "functionCall"):
                self.require(
                    before == "user", "A function call turn must come after a user or response turn."
                )
            before = content["role"]

    def check_signatures(self, contents):
        spoke = max(at for at, each in enumerate(contents) if _is_users(each))
        for at, content in enumerate(contents):
            for part in content["parts"]:
                if (signature := part.get("thoughtSignature", UNSIGNED)) != UNSIGNED:
                    nonce = base64.b64decode(signature)[:16]
                    self.require(signature == self.sign(nonce, part), "Corrupted thought signature.")
            for part in [part for part in content["parts"] if "functionCall" in part][:1]:
                is_signed = at < spoke or "thoughtSignature" in part
                self.require(is_signed, "Function call is missing a thought_signature in functionCall parts.")

    def check_thinking(self, config):
        """Return whether the model thinks."""
        level, budget = config.get("thinkingLevel"), config.get("thinkingBudget")
        self.require(level is None or budget is None, "Set only one of thinking budget and thinking level.")
        fault = None
        if level and isinstance(self.kind, int):
            fault = "Thinking level is not supported for this model."
        elif level == MINIMAL and self.kind == LOW:
            fault = "Thinking level MINIMAL is not supported for this model."
        elif budget == 0 and self.kind != NO_BUDGET:
            fault = "Budget 0 is invalid. This model only works in thinking mode."
        if fault:
            self.declined.append(config)
            raise Refusal(400, fault)
        return budget != 0

    def sign(self, nonce, part):
        """A signature holds for the kind of part that it came on: a text, or a call of one function."""
        subject = f"{self.account} {part.get('functionCall', {}).get('name')}"
        return base64.b64encode(nonce + hashlib.sha256(nonce + subject.encode()).digest()).decode()

    def signed(self, part):
        self.signatures.append(self.sign(secrets.token_bytes(16), part))
        return part | {"thoughtSignature": self.signatures[-1]}

    def events(self, answer):
        usage = {"promptTokenCount": INPUT_TOKENS}

        def event(parts, **more):
            candidate = {"content": {"role": "model", "parts": parts}, "index": 0} | more
            return _event({"candidates": [candidate], "usageMetadata": usage})

        if answer.ending == "nothing":
            return
        if answer.ending == "filter":
            yield _event({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}, "usageMetadata": usage})
            return
        if answer.thinking:
            yield event([{"text": "Let me see what is wanted.", "thought": True}])
        yield from (event([{"text": word}]) for word in answer.words)
        for at, (name, arguments) in enumerate(answer.calls):
            part = {"functionCall": {"id": secrets.token_urlsafe(6), "name": name, "args": arguments}}
            yield event([part if at else self.signed(part)])
        if answer.ending == "error":  # as plain JSON, in several lines
            yield json.dumps(self.error_body(Refusal(503, "The model is overloaded.")), indent=2)
            return
        if answer.ending in ("stall", "drop"):
            yield STALL if answer.ending == "stall" else DROP
        usage |= {"cachedContentTokenCount": CACHED_TOKENS, "thoughtsTokenCount": int(answer.thinking)}
        usage["candidatesTokenCount"] = answer.tokens - answer.thinking
        last = {"text": ""} if answer.calls else self.signed({"text": ""})
        yield event([last], finishReason=FINISHES.get(answer.ending, "STOP"))


def _event(chunk):
    types.GenerateContentResponse.model_validate_json(written := json.dumps(chunk))
    return f"data: {written}\r\n\r\n"


def _named(parts, kind):
    return [(part[kind]["name"], part[kind].get("id")) for part in parts if kind in part]


def _is_users(content):
    return content["role"] == "user" and not _named(content["parts"], "functionResponse")
