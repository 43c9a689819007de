"""A result that is cut shows what pydantic would have written: no less, and no more."""

import json
from collections import deque
from collections.abc import Iterable

import pytest
from pydantic import BaseModel, create_model

from voice_server.tasks.result_text import LEFT_OUT, text_of


class User(BaseModel, frozen=True):
    name: str


class StoredUser(User):
    password: str


def result_of(kind, build, count, password):
    users = build(StoredUser(name=f"user {number}", password=password) for number in range(count))
    return text_of(create_model("Found", users=(kind[User], ...))(users=users), 4000, str)


KINDS = pytest.mark.parametrize(
    ("kind", "build"), [(list, list), (set, set), (frozenset, frozenset), (deque, deque), (Iterable, list)]
)


@KINDS
def test_a_subclasss_fields_stay_hidden(kind, build):
    text = result_of(kind, build, 900, "hunter2")
    assert "hunter2" not in text and text.count("user ") > 100 and text.endswith(LEFT_OUT)


@KINDS
def test_what_is_hidden_does_not_count_against_the_limit(kind, build):
    assert len(json.loads(result_of(kind, build, 20, "x" * 1000))["users"]) == 20


@pytest.mark.parametrize("lead", ["", "a"])
def test_bytes_are_not_cut_within_a_character(lead):
    page = create_model("Page", body=(bytes, ...))(body=(lead + "é" * 9000).encode())
    assert text_of(page, 4000, str).startswith(f'{{"body": "{lead}ééé')
