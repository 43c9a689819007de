"""Cuts a Python value down to the start of its JSON, at a cost that follows that start and not the value."""

import sys
from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Set, ValuesView
from copy import copy
from dataclasses import fields, is_dataclass
from itertools import tee
from operator import is_
from typing import Any

from pydantic import BaseModel, PlainSerializer, RootModel, WrapSerializer

DEEPEST = 50
TOO_DEEP = "..."  # also stands for a value that holds itself
FREED_AT_ONCE = 100
Exclusions = dict[Any, Any] | None  # as pydantic's `exclude` takes them


class Pruned:
    """As much of a value as fills `characters` of JSON. The original is not changed.

    Serialise `value` with `exclude`. That names the fields of models which come after the cut, computed
    ones too, so that pydantic still decides how a model is written and what it hides. For the same
    reason each container keeps its kind: given another, pydantic would write a subclass's fields too.

    Args:
        earlier: An earlier cut of the same value, whose iterators are read from their start again.
    """

    def __init__(self, value: object, characters: int, earlier: "Pruned | None" = None) -> None:
        self.is_cut = False
        self._room = characters  # what pydantic then hides or shortens is charged too
        self._iterators: dict[int, tuple[object, Iterator[Any]]] = earlier._iterators if earlier else {}
        self._path: list[int] = []
        self.value, self.exclude = self._prune(value)

    def _prune(self, value: Any) -> tuple[Any, Exclusions]:
        if isinstance(value, str | bytes | bytearray):
            room, self._room = max(self._room, 0), self._room - len(value) - 2
            self.is_cut |= len(value) > room
            return _start_of(value, room) if len(value) > room else value, None
        self._room -= 1
        if value is None or isinstance(value, int | float):
            return value, None
        if id(value) in self._path or len(self._path) >= DEEPEST:
            return TOO_DEEP, None
        self._path.append(id(value))
        try:
            return self._container(value)
        finally:
            self._path.pop()

    def _container(self, value: Any) -> tuple[Any, Exclusions]:
        if isinstance(value, BaseModel) or (is_dataclass(value) and not isinstance(value, type)):
            return self._record(value)
        if isinstance(value, Mapping):
            parts, exclude = self._parts(value.items(), named=True)
            is_same = (
                isinstance(value, dict) and not self.is_cut and _are_same(parts.values(), value.values())
            )
            return value if is_same else parts, exclude
        if isinstance(value, Iterator):
            _, kept = self._iterators.get(id(value), (value, value))
            kept, reading = tee(kept)
            self._iterators[id(value)] = value, kept
            parts, exclude = self._parts(enumerate(reading), named=False)
            return iter(parts.values()), exclude
        if isinstance(value, list | tuple | Set | deque | array | ValuesView):
            parts, exclude = self._parts(enumerate(value), named=False)
            items = parts.values()
            if (
                isinstance(value, list | tuple | set | frozenset)
                and not self.is_cut
                and _are_same(items, value)
            ):
                return value, None
            if isinstance(value, set | frozenset):  # its order will change, so no part of an item may stay
                whole = [item for item, original in zip(items, value, strict=False) if item is original]
                return (set if isinstance(value, set) else frozenset)(whole), None
            return next((kind for kind in (tuple, deque) if isinstance(value, kind)), list)(items), exclude
        return value, None

    def _parts(self, parts: Iterable[tuple[Any, Any]], *, named: bool) -> tuple[dict[Any, Any], Exclusions]:
        kept: dict[Any, Any] = {}
        for key, part in parts:
            if self._room <= 0:
                self.is_cut = True
                break
            self._room -= 2 * bool(kept)
            if named and isinstance(key, str | bytes):
                key = self._prune(key)[0]
            kept[key], exclude = self._prune(part)
            if self.is_cut:
                return kept, exclude and {key: exclude}
        return kept, None

    def _record(self, record: Any) -> tuple[Any, Exclusions]:
        """Prune a model or a dataclass. Its names are not charged, since an alias may be shorter."""
        names = list(getattr(record, "__pydantic_fields__", None) or _dataclass_fields(record))
        plain = [name for name in names if _is_written_as_it_is(record, name)]
        kept, exclude = self._parts(((name, getattr(record, name)) for name in plain), named=False)
        reached = names.index(next(reversed(kept))) + 1 if kept else 0
        later = names[reached:] if self.is_cut else []
        if extra := getattr(record, "__pydantic_extra__", None):
            kept["__pydantic_extra__"], within = self._parts(extra.items(), named=True)
            exclude = exclude or within
        if not self.is_cut and _are_same(kept.values(), (getattr(record, name) for name in kept)):
            return record, None
        pruned = copy(record)
        for name, part in kept.items():
            if part is not getattr(record, name):
                object.__setattr__(pruned, name, part)
        if isinstance(record, RootModel):
            return pruned, exclude and exclude["root"]
        if not self.is_cut:
            return pruned, None
        computed = getattr(getattr(record, "__pydantic_decorators__", None), "computed_fields", ())
        return pruned, dict.fromkeys([*later, *computed], True) | (exclude or {})


def free_gradually(owned: list[Any]) -> None:
    """Empty a list, and free what only it refers to a little at a time.

    Freeing a large value at once is one step of the interpreter, in which no other thread runs.
    """
    unshared: list[Any] = []
    while owned:
        item = owned.pop()
        if sys.getrefcount(item) > sys.getrefcount(unshared):
            continue
        if isinstance(item, BaseModel) or (is_dataclass(item) and hasattr(item, "__dict__")):
            owned += vars(item).values()
        elif type(item) in (list, tuple, dict) and len(item) <= FREED_AT_ONCE:
            owned += item.values() if type(item) is dict else item
        elif type(item) is dict:
            while item:
                item.popitem()
        elif type(item) is list:
            while item:
                del item[-FREED_AT_ONCE:]


def _start_of(text: str | bytes | bytearray, length: int) -> str | bytes | bytearray:
    """Return the start of a text. Bytes are not cut within a character, since a model may decode them."""
    if not isinstance(text, str):
        length = next(
            (at for at in range(length, max(length - 4, -1), -1) if text[at] & 0xC0 != 0x80), length
        )
    return text[:length]


def _are_same(items: Iterable[Any], originals: Iterable[Any]) -> bool:
    return all(map(is_, items, originals))


def _dataclass_fields(record: Any) -> list[str]:
    return [field.name for field in fields(record)] if is_dataclass(record) else []


def _is_written_as_it_is(record: Any, name: str) -> bool:
    """Return whether a field is neither hidden nor given to a serialiser, which must see all of it."""
    if not (field := getattr(record, "__pydantic_fields__", {}).get(name)):
        return hasattr(record, name)
    decorators = record.__pydantic_decorators__
    has_serialiser = (
        decorators.model_serializers
        or any({name, "*"} & {*each.info.fields} for each in decorators.field_serializers.values())
        or any(isinstance(each, PlainSerializer | WrapSerializer) for each in field.metadata)
    )
    return hasattr(record, name) and not (has_serialiser or field.exclude)
