"""What a tool returns or raises, and what a model writes, costs no more than what is kept of it."""

import json
from collections import deque
from dataclasses import dataclass
from datetime import date
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, RootModel, computed_field, field_serializer
from pydantic_core import to_jsonable_python
from scenarios import virtual
from tooled import Shop

from voice_server import ToolError, tool
from voice_server.builtin.output import EXCERPT_CHARACTERS, Output, excerpt
from voice_server.conversation.dictation import Dictation
from voice_server.tasks.pruning import free_gradually
from voice_server.tasks.result_text import LEFT_OUT, message_of, text_of, traceback_of
from voice_server.testing import FakeChatModel, use

MANY = 500_000
CARD = "4111 1111 1111 1111"


class Row:
    """Counts how many rows have been written."""

    written = 0

    def __repr__(self):
        Row.written += 1
        return "a row"


class User(BaseModel):
    name: str
    tags: set[int] = set()


class Admin(User):
    password: str = "hunter2"


class Page(BaseModel):
    model_config = ConfigDict(extra="allow")
    hidden: list[int] = Field([], exclude=True)
    counted: list[int] = []
    owner: User | None = None
    rows: list[object] = Field([], serialization_alias="Rows")
    more: list[object] = [1]

    @field_serializer("counted")
    def _count(self, items):
        return len(items)

    @computed_field
    def last(self) -> object:
        return self.more[-1]


@dataclass(frozen=True, slots=True)
class Table:
    day: date
    rows: object


SHAPES = {
    "dicts": lambda rows: [{"id": n, "row": row} for n, row in enumerate(rows)],
    "one dict": lambda rows: {"rows": dict(enumerate(rows))},
    "tuple": tuple,
    "dataclass": lambda rows: Table(date(2030, 1, 2), rows),
    "model": lambda rows: [Page(hidden=[1] * 9000, counted=[1] * 9000, rows=rows, more=rows)],
    "extra field": lambda rows: Page(other=rows),
    "root model": RootModel[list[object]],
    "hidden field": lambda rows: {"page": Page(owner=Admin(name="Ann", tags=range(len(rows))))},
    "bytes": lambda rows: {"file": b"\xff" * len(rows)},
    "long key": lambda rows: {"k" * len(rows): 1},
}


def whole(value):
    return json.dumps(to_jsonable_python(value, fallback=str, bytes_mode="base64"), ensure_ascii=False)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_large_result_begins_as_its_whole_json_would_and_the_rest_is_never_written(shape):
    value, Row.written = shape([Row()] * 30_000), 0
    text = text_of(value, 4000, str)
    assert Row.written < 4000
    assert text == whole(value)[:4000] + LEFT_OUT
    assert text_of(small := shape([Row()] * 3), 4000, str) == whole(small)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.recursive(
        st.none() | st.integers(0, 99) | st.text(max_size=3).map(lambda text: text * 900),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner),
    ),
    st.integers(1, 3000),
)
def test_any_result_is_cut_at_its_limit(value, limit):
    expected = whole([value]) if len(whole([value])) <= limit else whole([value])[:limit] + LEFT_OUT
    assert text_of([value], limit, str) == expected


def test_endless_deep_and_circular_results_have_a_text():
    circle, deep, doubling = {"name": "a"}, [], []
    circle["parent"] = circle
    for _ in range(5000):
        deep, doubling = [deep], [doubling, doubling]
    assert text_of(circle, 100, str) == '{"name": "a", "parent": "..."}'
    assert '["..."]' in text_of(deep, 1000, str)
    assert text_of(doubling, 100, str).endswith(LEFT_OUT)
    assert text_of(count(), 8, str) == text_of(deque(range(MANY)), 8, str) == f"[0, 1, 2{LEFT_OUT}"


@pytest.mark.parametrize("secret", ["90210 773", CARD])
@pytest.mark.parametrize("shape", [str, lambda text: [text]])
def test_no_part_of_a_secret_is_left_where_the_cut_goes_through_it(secret, shape):
    (dictation := Dictation()).keep_secret("90210773")
    for limit in range(90, 101 + len(secret)):
        text = text_of(shape(f"{'x' * 100} {secret} {'x' * MANY}"), limit, dictation.scrub)
        assert text.startswith(("xxx", '["xxx')) and not any(map(str.isdigit, text))
    for spaces in range(9):  # masks are shorter than this secret, so text moves up from past the cut
        text = text_of(" " * spaces + "9 0 2 1 0 7 7 3" * 5000, 100_000 // 9, dictation.scrub)
        assert not any(map(str.isdigit, text))


def test_no_page_of_a_file_and_no_end_of_an_output_has_part_of_a_number():
    text = f"{'x' * (EXCERPT_CHARACTERS - 9)} {CARD} {'x' * 90} {CARD} x"
    (output := Output(20)).add(text[EXCERPT_CHARACTERS - 10 :].encode())
    assert "4111" not in excerpt(text, 0) and excerpt(text, EXCERPT_CHARACTERS - 8).startswith(CARD)
    assert str(output) == "x \n[130 characters left out]\n x"


def test_a_large_exception_is_cut_before_it_is_formatted():
    Row.written = 0
    try:
        try:
            raise KeyError([Row()] * MANY)
        except KeyError as cause:
            raise ToolError("x" * 50 * MANY) from cause
    except ToolError as error:
        told, message = traceback_of(error, str), message_of(error, 10, str)
    assert Row.written < 4000 and len(told) < 6000 and message == "x" * 10 + LEFT_OUT
    assert 'KeyError: ["a row"' in told and "test_large_results.py" in told


def test_freeing_a_result_leaves_alone_what_the_author_still_holds():
    kept, freed = list(range(1000)), []

    class Watched:
        def __del__(self):
            freed.append(1)

    free_gradually([{"kept": kept, "own": [Watched() for _ in range(1000)]}])
    assert len(kept) == len(freed) == 1000


@virtual
async def test_a_tool_that_returns_half_a_million_dicts_costs_what_the_model_gets():
    @tool
    def export() -> list[dict]:
        return [{"row": Row()}] * MANY

    Row.written = 0
    async with (shop := Shop(tools=[export])).call(use("export"), "It is long.") as caller:
        await caller.ask("please export.")
        assert await caller.wait() == "It is long."
    assert shop.reasoner.prompts[-1][-1]["content"].startswith('[{"row": "a row"}, ') and Row.written < 2000


@pytest.mark.parametrize(
    ("calls", "runs", "told"),
    [
        ([use("order_status", order=str(n)) for n in range(60)], 16, "Not run: the last 44 of your 60"),
        ([use("order_status", order="x" * 66_000)], 0, "its arguments are too long"),
    ],
)
@pytest.mark.parametrize("by_chat_model", [False, True])
@virtual
async def test_a_model_is_told_of_calls_that_are_too_many_or_too_long(calls, runs, told, by_chat_model):
    chat = (
        {"chat_model": FakeChatModel([calls], token_delay=0, after_tools=["Done."] * 2)}
        if by_chat_model
        else {}
    )
    async with (shop := Shop(seconds=0.1)).call(calls, "Done.", **chat) as caller:
        await caller.ask("where is my order?")
        await caller.wait()
    prompt = str((shop.chat if by_chat_model else shop.reasoner).prompts[-1])
    assert len(shop.ran) == runs and told in prompt and len(prompt) < 20_000
