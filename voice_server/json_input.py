"""Parses JSON that comes from a client or a model, within limits on its size and depth."""

import json
import math
from typing import Any

from voice_server.errors import BadRequest

MAX_MESSAGE_BYTES = 64 * 1024
MAX_NESTING = 32


def parse_object(message: str | bytes, what: str, limit: int = MAX_MESSAGE_BYTES) -> dict[str, Any]:
    """Return the JSON object in `message`, or raise a `BadRequest` that calls the message `what`."""
    if len(message) > limit:
        raise BadRequest(f"The {what} is larger than {limit} bytes.")
    try:
        fields = json.loads(message, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"The {what} is not valid JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise BadRequest(f"The {what} must be a JSON object.")
    _check_nesting(fields, MAX_NESTING)
    return fields


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def _check_nesting(value: object, room: int) -> None:
    if isinstance(value, dict | list):
        if not room:
            raise BadRequest(f"The JSON is nested more than {MAX_NESTING} deep.")
        for item in value.values() if isinstance(value, dict) else value:
            _check_nesting(item, room - 1)


def is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
