"""Text from a caller, a model or a file name, made safe for a terminal or a log."""

import re


def one_line(text: str) -> str:
    """With no escapes, no line breaks, and nothing that cannot be encoded."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]+", " ", text)


def cell(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula."""
    risky = isinstance(value, str) and value.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return f"'{value}" if risky else value
