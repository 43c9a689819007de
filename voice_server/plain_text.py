"""Cleans text from a caller, a model or a file name, for an API, a terminal, a log or a spreadsheet."""

import re


def without_surrogates(text: str) -> str:
    """Replace each lone surrogate with a question mark.

    JSON and file names can hold half a surrogate pair, which UTF-8 cannot encode and no model's API accepts.
    """
    return text.encode(errors="replace").decode()


def one_line(text: str) -> str:
    """Replace control characters, line breaks, direction overrides and lone surrogates with a space."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]+", " ", text)


def cell(value: object) -> object:
    """Return a value for a CSV cell, with a quote before text that a spreadsheet would run as a formula."""
    risky = isinstance(value, str) and value.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return f"'{value}" if risky else value
