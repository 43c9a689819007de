"""A request for one tool, with the values that the caller has given so far."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import time
from typing import Any

from voice_server.choosing.fields import Field
from voice_server.engines.protocols import ToolCall

WHICH_HALF = "Is that in the morning or in the evening?"


@dataclass(frozen=True)
class Request:
    """The tool that was asked for. It is complete once `missing` is None."""

    tool: str
    words: str  # in which the caller asked, and gave the values
    fields: Sequence[Field]
    values: Mapping[str, Any] = field(default_factory=dict)  # by the field's name
    unread: frozenset[str] = frozenset()  # fields for which the caller gave words that are no value
    half_known: Mapping[str, time] = field(default_factory=dict)  # times that lack their AM or PM

    @property
    def missing(self) -> Field | None:
        """The field to ask for next. An optional one is asked for only if the caller has tried to give it."""
        begun = {each.argument for each in self.fields if each.name in self.values}
        lacking = [each for each in self.fields if each.name not in self.values]
        tried = [each for each in lacking if each.name in self.unread or each.name in self.half_known]
        return next(
            iter(tried or [each for each in lacking if each.required or each.argument in begun]), None
        )

    @property
    def question(self) -> str:
        missing = self.missing
        assert missing
        return WHICH_HALF if missing.name in self.half_known else missing.question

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

    def with_values_of(self, earlier: "Request") -> "Request":
        """Fill each empty field from the earlier request's field of the same name and kind."""
        theirs = {
            each.name: (each.parameter.kind, each.is_list)
            for each in earlier.fields
            if each.name in earlier.values
        }
        carried = {
            each.name: earlier.values[each.name]
            for each in self.fields
            if theirs.get(each.name) == (each.parameter.kind, each.is_list)
            and each.name not in self.unread | self.half_known.keys()
            and (not each.options or each.is_list or earlier.values[each.name] in each.options)
        }
        return replace(self, values=carried | dict(self.values))
