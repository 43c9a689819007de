"""Strategies that take valid messages and damage them a little, so that they get past the first check."""

import json
import re
from itertools import pairwise

from hypothesis import strategies as st

ODD_TEXT = st.sampled_from([
    "", " ", "\t", "\n", "\r\n", "\0", "0", "-1", "00", "65536", "4294967296", "9" * 30, "9" * 5000, "1e999",
    "٣", "²", "é", "İ", "😊", "\u2028", "%", "%ff", "\\", '"', "<", ">", "[", "]", "::", ";", ",", "=", "@",
    "*", "a" * 300,
]) | st.text(max_size=3)  # fmt: skip
ODD_VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, 1, -1, 0.5, 2**31, 2**63, 10**400, 1e308, float("nan"), "\ud83d"])
    | ODD_TEXT,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.just("type") | ODD_TEXT, inner, max_size=2)
    ),
    max_leaves=3,
)
PLACES = st.integers(0, 9999)  # taken modulo a length, which spreads them evenly


def tokens_of(text):
    return re.findall(r"\w+|\r\n|\W", text) or [""]


@st.composite
def damaged_text(draw, valid):
    """Text from `valid` in which a few words are replaced, added or moved, or lines dropped or repeated."""
    text = draw(valid)
    for _ in range(draw(st.integers(0, 3))):
        if draw(st.integers(0, 3)):
            parts = tokens_of(text)
            new = draw(ODD_TEXT) if draw(st.integers(0, 3)) else parts[draw(PLACES) % len(parts)]
            at = draw(PLACES) % len(parts)
            parts[at : at + draw(st.sampled_from([1, 1, 0, 3]))] = [new]
        else:
            parts = text.splitlines(keepends=True) or [""]
            parts[draw(PLACES) % len(parts)] *= draw(st.sampled_from([0, 2]))
        text = "".join(parts)
    return text


@st.composite
def stretched(draw, valid):
    """The three parts of a text from `valid`, of which the middle one is to be repeated. See `at_size`."""
    parts = tokens_of(text := draw(valid))
    if draw(st.booleans()):
        parts = text.splitlines(keepends=True) or [""]
    at = draw(PLACES) % (len(parts) + 1)
    own = "".join(parts[at : at + draw(st.integers(1, 3))])
    unit = draw(st.just(own) | ODD_TEXT)[:200] or " "
    return "".join(parts[:at]), unit, "".join(parts[at:])


def at_size(parts, size):
    before, unit, after = parts
    return before + unit * (size // len(unit.encode())) + after


@st.composite
def damaged_json(draw, valid):
    """JSON from `valid` with a few values replaced, dropped or swapped. Now and then its syntax is hit."""
    root = [json.loads(json.dumps(draw(valid)))]
    for _ in range(draw(st.integers(0, 2))):
        places = list(_places_in(root))[1:] or [(root, 0)]
        holder, key = places[draw(PLACES) % len(places)]
        match draw(st.sampled_from(["replace", "replace", "edit", "swap", "drop"])):
            case "edit" if isinstance(holder[key], str):
                holder[key] = draw(damaged_text(st.just(holder[key])))
            case "swap":
                other, its_key = places[draw(PLACES) % len(places)]
                holder[key] = json.loads(json.dumps(other[its_key]))
            case "drop" if holder is not root:
                del holder[key]
            case _:
                holder[key] = draw(ODD_VALUES)
    text = json.dumps(root[0])
    return draw(damaged_text(st.just(text))) if draw(st.integers(0, 9)) == 9 else text


def _places_in(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places_in(value[key])


def cut_at(stream, places):
    ends = [0, *sorted(place % (len(stream) + 1) for place in places), len(stream)]
    return [stream[start:end] for start, end in pairwise(ends)]
