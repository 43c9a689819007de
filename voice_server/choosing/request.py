"""A request for one tool, with the values that the caller has given so far."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from voice_server.choosing.fields import Field
from voice_server.choosing.values import Either
from voice_server.engines.protocols import ToolCall

WHAT_TO_CHANGE = "What should I change?"
ANOTHER = "The earlier one is done, and stays as it is. Do you want another one as well?"


@dataclass(frozen=True)
class Request:
    """The tool that was asked for. It is complete once `missing` is None."""

    tool: str
    words: str  # in which the caller asked, and gave the values
    fields: Sequence[Field]
    values: Mapping[str, Any] = field(default_factory=dict)  # by the field's name
    unread: frozenset[str] = frozenset()  # fields for which the caller gave words that are no value
    either: Mapping[str, Either] = field(default_factory=dict)  # those of them that may be one of two
    misses: int = 0  # replies in a row that gave no value
    # Set if its tool has already changed something that the caller may have meant to repeat or to amend.
    second: Literal["unconfirmed", "confirmed"] | None = None

    @property
    def missing(self) -> Field | None:
        """The field to ask for next. An optional one is asked for only if the caller has tried to give it."""
        begun = {each.argument for each in self.fields if each.name in self.values}
        lacking = [each for each in self.fields if each.name not in self.values]
        tried = [each for each in lacking if each.name in self.unread]
        return next(
            iter(tried or [each for each in lacking if each.required or each.argument in begun]), None
        )

    @property
    def question(self) -> str:
        if self.second == "unconfirmed":
            return ANOTHER
        if not (missing := self.missing):
            return WHAT_TO_CHANGE
        return self.either[missing.name].question if missing.name in self.either else missing.question

    @property
    def call(self) -> ToolCall:
        arguments: dict[str, Any] = {}
        for each in self.fields:
            if each.name in self.values:
                value = self.values[each.name]
                is_time_of_day = each.argument in arguments
                arguments[each.argument] = f"{arguments[each.argument]}T{value}" if is_time_of_day else value
        return ToolCall(self.tool, json.dumps(arguments, default=str, ensure_ascii=False))

    def is_like(self, other: "Request") -> bool:
        """Return whether two requests would make the same call, case aside."""
        return (self.tool, self.call.arguments.lower()) == (other.tool, other.call.arguments.lower())

    def with_answer(self, value: Any) -> "Request":
        """Give the missing field its value."""
        assert self.missing
        return self.with_value(self.missing, value)

    def with_value(self, given: Field, value: Any) -> "Request":
        """Set a field. With None it is emptied and will be asked for, since the caller meant to give it."""
        name = given.name
        values = {key: each for key, each in self.values.items() if key != name}
        either = {key: each for key, each in self.either.items() if key != name}
        if value is None or isinstance(value, Either):
            either |= {name: value} if value else {}
            return replace(self, values=values, unread=self.unread | {name}, either=either)
        return replace(self, values=values | {name: value}, unread=self.unread - {name}, either=either)

    def with_values_of(self, *earlier: "Request") -> "Request":
        """Fill each empty field from an earlier request's field of the same name and kind."""
        carried = {
            own.name: request.values[own.name]
            for request in reversed(earlier)
            for own in self.fields
            if own.name in request.values
            and own.name not in self.unread
            and own.can_take(request._field(own.name))
        }
        return replace(self, values=carried | dict(self.values))

    def _field(self, name: str) -> Field:
        return next(each for each in self.fields if each.name == name)
