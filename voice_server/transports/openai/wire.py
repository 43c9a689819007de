"""The parts of both protocols' messages: ids, errors, validated fields and audio."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from voice_server.audio.codecs import PCM_16K, PCM_24K, PCMA, PCMU, Codec, Decoder
from voice_server.audio.frames import Samples
from voice_server.errors import BadRequest
from voice_server.json_input import parse_object
from voice_server.plain_text import without_surrogates
from voice_server.transports.sockets import disclosed, from_base64

Json = dict[str, Any]
M = TypeVar("M", bound=BaseModel)
MAX_AUDIO_EVENT_BYTES = 16 * 1024 * 1024
MAX_EVENT_BYTES = 256 * 1024
SLICE_CHARACTERS = 128 * 1024  # of base64, decoded between two turns of the event loop
PATIENCE = {"low": 2.0, "medium": 1.0, "auto": 1.0, "high": 0.7}

# JSON can carry half a surrogate pair, which no model's API accepts.
Text = Annotated[str, AfterValidator(without_surrogates)]
Name = Annotated[str, Field(min_length=1, max_length=200)]


class Refusal(BadRequest):
    """A bad request, with the `code` and `param` of the protocol's error object."""

    def __init__(self, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.code, self.param = code, param


class Fields(BaseModel):
    """The base of the models that validate a client's JSON, with no coercion of types."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class AudioFormat(Fields):
    """The `format` object of a session's audio."""

    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: int | None = None

    def codec(self, pcm_rates: tuple[int, ...]) -> Codec:
        codec = {"audio/pcmu": PCMU, "audio/pcma": PCMA}.get(self.type)
        codec = codec or (PCM_16K if self.rate == PCM_16K.rate and self.rate in pcm_rates else PCM_24K)
        if self.rate not in (None, codec.rate):
            raise Refusal("invalid_value", f"{self.type} cannot have a rate of {self.rate}.", "format.rate")
        return codec


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(10)}"


def unsupported(what: str, param: str | None = None) -> Refusal:
    return Refusal("unsupported_feature", f"This server does not support {what}.", param)


def error_of(error: Exception) -> Json:
    """Return the protocol's error object for an exception."""
    if isinstance(error, BadRequest):
        code, param = (error.code, error.param) if isinstance(error, Refusal) else ("invalid_value", None)
        return {"type": "invalid_request_error", "code": code, "message": str(error), "param": param}
    return server_error(disclosed(error))


def server_error(message: str) -> Json:
    return {"type": "server_error", "code": "server_error", "message": message, "param": None}


def parse_event(message: str | bytes) -> Json:
    """Parse a client's event, or raise a `Refusal`.

    An event over `MAX_EVENT_BYTES` passes only if it is flat, as audio is. Anything else is slow to parse.
    """
    try:
        if len(message) <= MAX_EVENT_BYTES:
            return parse_object(message, "event", MAX_EVENT_BYTES)
        if isinstance(message, str) and sum(map(message.count, ",[{")) < 20:
            event: Json = parse_object(message, "event", MAX_AUDIO_EVENT_BYTES)
            if len(json.dumps(event | {"audio": "", "item": ""})) <= MAX_EVENT_BYTES:
                return event
    except BadRequest as error:
        raise Refusal("invalid_json", str(error)) from None
    raise Refusal("event_too_large", f"An event that is not audio is limited to {MAX_EVENT_BYTES} bytes.")


def checked(model: type[M], given: object, within: str = "") -> M:
    """Validate `given` against `model`, or raise a `Refusal` that names the first bad field."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        param = ".".join(filter(None, [within, *map(str, problem["loc"])]))[:200]
        codes = {"missing": "missing_required_parameter", "extra_forbidden": "unknown_parameter"}
        raise Refusal(
            codes.get(problem["type"], "invalid_value"), f"{param}: {problem['msg']}.", param
        ) from None


async def audio_in(encoded: object, decoder: Decoder) -> AsyncIterator[Samples]:
    """Decode base64 audio in slices, and let the event loop run between them."""
    if not isinstance(encoded, str):
        raise Refusal("missing_required_parameter", "The event needs its audio, as base64.", "audio")
    for start in range(0, len(encoded), SLICE_CHARACTERS):
        if start:
            await asyncio.sleep(0)
        yield decoder.decode(from_base64(encoded[start : start + SLICE_CHARACTERS]))[0]
