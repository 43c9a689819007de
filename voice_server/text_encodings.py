"""Decodes a text file, and reports how it was saved so that an edit can save it the same way."""

import math
import re
from typing import NamedTuple

from charset_normalizer import from_bytes

ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # in order of preference; 16 and 32 need their mark
# With the byte order that charset-normalizer omits. UTF-32 is first, as its mark begins with that of UTF-16.
MARKS = {
    "\ufeff".encode(name): name for name in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")
}
BINARY = re.compile(r"[\x00-\x06\x0e-\x19]")


class Decoded(NamedTuple):
    """A file's text. `mark + text.encode(encoding)` gives its bytes back."""

    text: str
    encoding: str
    mark: bytes


def decode(data: bytes) -> Decoded | None:
    """Return the text in a file's bytes, or None if they are not text in one of `ENCODINGS`."""
    # Its ranking is not used: it takes UTF-8 that is dense with symbols for Windows-1252, or for binary.
    matches = from_bytes(data, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    match = min(matches, key=lambda match: ENCODINGS.index(match.encoding), default=None)
    mark = next(filter(data.startswith, MARKS), b"")
    if match is None or match.bom != bool(mark) or BINARY.search(str(match)):
        return None
    return Decoded(str(match), MARKS.get(mark, match.encoding), mark)
