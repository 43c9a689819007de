"""What the messages between a page and the author's code may hold, in either direction."""

import json
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

LONGEST_NAME = 64
MOST_DATA_BYTES = 16 * 1024
PER_SECOND, BURST = 20, 100


def checked_message(name: object, data: object) -> tuple[str, Any]:
    """Return a message's name and a copy of its data as plain JSON values, or raise `ValueError`."""
    if not isinstance(name, str) or not 0 < len(name) <= LONGEST_NAME or not name.isprintable():
        raise ValueError(f"A message's name must be text of 1 to {LONGEST_NAME} characters.")
    try:
        data = to_jsonable_python(data, inf_nan_mode="null")
        size = len(json.dumps(data, ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode())
    except (PydanticSerializationError, ValueError) as error:
        raise ValueError(f"The data of the message {name!r} is not JSON: {error}.") from None
    if size > MOST_DATA_BYTES:
        raise ValueError(
            f"The message {name!r} has {size:,} bytes of data. The limit is {MOST_DATA_BYTES:,}."
        )
    return name, data
