"""The text in a file's bytes, however it was saved."""

import codecs
import re
from contextlib import suppress

BINARY = re.compile(r"[\x00-\x06\x0e-\x19]")
MARKS = {  # UTF-32 first, as its mark begins with that of UTF-16
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def decode(data: bytes) -> tuple[str, str, bytes] | None:
    """The text, its encoding and its byte-order mark. None if it is not text."""
    mark = next((mark for mark in MARKS if data.startswith(mark)), b"")
    for encoding in [MARKS[mark]] if mark else _likely_encodings(data):
        with suppress(UnicodeDecodeError):
            if not BINARY.search(text := data[len(mark) :].decode(encoding)):
                return text, encoding, mark
    return None


def _likely_encodings(data: bytes) -> list[str]:
    """UTF-16 without a mark shows as a zero in every other byte."""
    even, odd = data[0::2].count(0), data[1::2].count(0)
    if max(even, odd) > len(data) / 4 and min(even, odd) <= len(data) / 50:
        return ["utf-16-le" if odd > even else "utf-16-be"]
    return ["utf-8", "cp1252"]
