"""The question that a caller must say yes to, made from the arguments that the tool will really get."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from enum import Enum
from string import Formatter
from typing import Any

from voice_server.languages import Language
from voice_server.tools.date_formats import left_out, with_year
from voice_server.tools.joining import Part, joined
from voice_server.tools.spelling import spelled
from voice_server.tools.wording import Unsayable, parts_of, worded, worded_as

Place = tuple[str, ...]  # ("order", "id") for {order.id}
Said = dict[Place, date | time | None]  # with what a format has left out
_QUESTION_MARK = re.compile(r"\s*[?？؟]\s*\Z")


def check_template(name: str, template: object, parameters: Collection[str]) -> None:
    if not isinstance(template, str) or not template.strip():
        raise TypeError(f"{name}: confirm must be a question, True or False")
    try:
        fields = [field for _, field, _, _ in Formatter().parse(template) if field is not None]
    except ValueError as error:
        raise ValueError(f"{name}: confirm cannot be read: {error}") from None
    for field in fields:
        if re.split(r"[.\[]", field)[0] not in parameters:
            known = ", ".join(parameters) or "it has none"
            raise ValueError(f"{name}: confirm names {{{field}}}, which is not a parameter ({known})")


def question_for(
    name: str,
    template: str | bool,
    arguments: Mapping[str, Any],
    language: Language,
    schema: Mapping[str, Any] | None = None,
) -> str:
    """Says every argument, but for one that `schema` shows to be at an empty default. Raises `Unsayable`."""
    properties = (schema or {}).get("properties", {})
    telling = {key: value for key, value in arguments.items() if not _is_unset(value, properties.get(key))}
    if not isinstance(template, str):
        return language.phrase("go_ahead", action=_with(_action(name), telling, language))
    question, said = _filled(template, arguments, language)
    if not (omitted := _without(telling, said)):
        return question
    if mark := _QUESTION_MARK.search(question):
        return _with(question[: mark.start()], omitted, language) + mark[0]
    rest = language.phrase("that_is_with", arguments=worded(omitted, language))
    return f"{question} {rest} {language.phrase('shall_go_on')}"


def described(name: str, arguments: Mapping[str, Any], language: Language) -> str:
    """An action in words: "refund, with order id 7, amount 20". Only its name, if a value cannot be said."""
    with suppress(Unsayable):
        return _with(_action(name), arguments, language)
    return _action(name)


def _action(name: str) -> str:
    return re.sub("[_-]+", " ", name).strip()


def _with(action: str, arguments: Mapping[str, Any], language: Language) -> str:
    if not arguments:
        return action
    return language.phrase("with_arguments", action=action, arguments=worded(arguments, language))


def _is_unset(value: Any, schema: Any) -> bool:
    is_empty = value is None or value is False or value in ("", [], {})
    return is_empty and isinstance(schema, Mapping) and "default" in schema and schema["default"] == value


def _filled(template: str, arguments: Mapping[str, Any], language: Language) -> tuple[str, Said]:
    """The template with its values, and the places of those that it says."""
    formatter, parts, said = Formatter(), list[Part](), Said()
    dates: dict[Place, tuple[date | time, dict[int, str]]] = {}  # each format by its index in `parts`
    for literal, field, spec, _ in formatter.parse(template):
        parts.append(Part(literal))
        if field is None:
            continue
        value, _ = formatter.get_field(field, (), arguments)
        spec, place = formatter.vformat(spec or "", (), arguments), tuple(re.findall(r"[^.\[\]]+", field))
        if spec and isinstance(value, date | time):
            dates.setdefault(place, (value, {}))[1][len(parts)] = spec
            parts.append(Part(""))
            continue
        is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool | Enum)
        words = worded_as(value, spec, language) if spec and is_number else worded(value, language)
        parts.append(Part(words, "value"))
        said[place] = None
    for place, (value, given) in dates.items():
        specs = with_year(list(given.values()))
        for index, spec in zip(given, specs, strict=True):
            parts[index] = Part(spelled(format(value, spec), language, prose=True), "date")
        said.setdefault(place, left_out(value, specs))
    return joined(parts, language), said


def _without(parts: Mapping[Any, Any], said: Said) -> dict[Any, Any]:
    rest: dict[Any, Any] = {}
    for key, value in parts.items():
        within = {place[1:]: left for place, left in said.items() if place[0] == str(key)}
        if within.get(()) is not None:
            rest[key] = within[()]
        if () in within or (isinstance(value, Enum) and within.keys() & {("name",), ("value",)}):
            continue
        if not within or (inner := parts_of(value)) is None:
            rest[key] = value
        elif unsaid := _without(inner, within):
            rest[key] = unsaid
    return rest
