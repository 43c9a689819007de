"""A tool's parameters as fields that a caller's words can fill, and the question that asks for each."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from voice_server.engines.protocols import ToolSpec
from voice_server.understanding.queries import MOST_CHOICES, Parameter, in_words

KINDS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
FORMATS = {"date": "date", "time": "time", "date-time": "datetime", "email": "str", None: "str"}
Schema = Mapping[str, Any]


@dataclass(frozen=True)
class Field:
    """One value that the caller can give. A `datetime` parameter has two: its day and its time."""

    argument: str
    parameter: Parameter
    required: bool
    is_list: bool = False
    options: Sequence[Any] = ()  # the values that the parameter's choices stand for

    @property
    def name(self) -> str:
        return self.parameter.name

    @property
    def told(self) -> Parameter:
        """The parameter as the understanding model is told of it."""
        return replace(self.parameter, kind="list") if self.is_list and not self.options else self.parameter

    def can_take(self, other: "Field") -> bool:
        """Return whether any value of another field would be one of this."""
        is_same_kind = (self.parameter.kind, self.is_list) == (other.parameter.kind, other.is_list)
        return is_same_kind and all(option in self.options for option in other.options)

    @property
    def question(self) -> str:
        name, kind, choices = in_words(self.name), self.parameter.kind, self.parameter.choices
        note = re.split(r"[.,;:(]", self.parameter.description)[0].strip()
        if kind == "bool":
            return f"{note or name.capitalize()}: yes or no?"
        if 1 < len(choices) <= MOST_CHOICES:
            *most, last = map(in_words, choices)
            return f"Which {name}: {', '.join(most)} or {last}?"
        if re.fullmatch(r"(How|Which|What) (many|much|long|day|time)( \w+){0,3}", note):
            return f"{note}?"
        if kind in ("date", "time") and name in ("day", "date", "when", "on", "time", "at"):
            return "On which day?" if kind == "date" else "At what time?"
        if kind in ("date", "time") and not re.search(r"da(y|te)|time|hour|birth|dob", name):
            return f"What is the {name} {kind}?"
        is_plural = bool(re.search(r"([^su]s|people|children)$", name))
        if is_plural and kind in ("int", "float") and not name.startswith(("num", "count")):
            return f"How many {name}?"
        name = re.sub(r"\bid$", "ID" if kind == "str" else "number", re.sub(r"^num\b", "number of", name))
        return f"What {'are' if is_plural and self.is_list else 'is'} the {name}?"


def fields_of(tool: ToolSpec) -> list[Field] | None:
    """Return a tool's fields, or None if it needs a value that words cannot give, such as a nested object."""
    fields: list[Field] = []
    for name, schema in tool.parameters.get("properties", {}).items():
        required = name in tool.parameters.get("required", ())
        own = _fields_for(name, schema, tool.parameters, required) if isinstance(schema, Mapping) else []
        if required and not own:
            return None
        fields += own
    return fields


def _fields_for(name: str, given: Schema, root: Schema, required: bool) -> list[Field]:
    schema, note = _resolved(given, root), str(given.get("description", ""))
    if is_list := schema.get("type") == "array":
        schema = _resolved(schema.get("items", {}), root)
    if options := schema.get("enum") or ([schema["const"]] if "const" in schema else []):
        return [
            Field(name, Parameter(name, "choice", tuple(map(str, options)), note), required, is_list, options)
        ]
    kind = KINDS.get(str(schema.get("type")))
    kind = FORMATS.get(schema.get("format")) if kind == "str" else kind
    if kind == "datetime" and not is_list:
        stem = re.sub(r"\b(when|at|date|time|datetime)\b", "", in_words(name))
        parts = (Parameter(f"{stem} {part}".strip(), part, (), note) for part in ("date", "time"))
        return [Field(name, part, required) for part in parts]
    return (
        [Field(name, Parameter(name, kind, (), note), required, is_list)]
        if kind and kind != "datetime"
        else []
    )


def _resolved(schema: Any, root: Schema) -> Schema:
    """Follow a reference, and take the first alternative that is not null."""
    if not isinstance(schema, Mapping):
        return {}
    if alternatives := schema.get("anyOf"):
        return _resolved(next((each for each in alternatives if each != {"type": "null"}), {}), root)
    found = root.get("$defs", {}).get(str(schema.get("$ref")).rpartition("/")[2], schema)
    return found if isinstance(found, Mapping) else {}
