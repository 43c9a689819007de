"""Words the question that a caller must say yes to, from the arguments that the tool will really get."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timezone
from decimal import Decimal
from enum import Enum
from string import Formatter
from typing import Any, Literal, NamedTuple

from voice_server.languages import Language
from voice_server.tools.spelling import spelled
from voice_server.tools.wording import Unsayable, parts_of, worded, worded_as

Place = tuple[str, ...]  # ("order", "id") for {order.id}
Said = dict[Place, date | time | None]  # with what a format has left out
_QUESTION_MARK = re.compile(r"\s*[?？؟]\s*\Z")
_ENDS_IN_LINK = re.compile(r"(?://|www\.|\.[a-z]+[/?#:])\S*\Z")
_ENDS_IN_CURRENCY = re.compile(r"[A-Z]{0,3}([$£€¥₹]) ?\Z")
_LIKE_A_YEAR = re.compile("[12][0-9]{3}")
_COUNT_OF_YEARS = re.compile("年(?![0-9]{1,2}月)")
_DIRECTIVE = re.compile(r"%[-_0^#:]?(.)")
# Each directive as the plainest ones that show the same.
_SHOWS = {
    "e": "d", "b": "m", "B": "m", "h": "m", "y": "Y", "k": "H", "l": "I", "P": "p", "Z": "z",
    "F": "Ymd", "D": "Ymd", "x": "Ymd", "c": "YmdHMS", "T": "HMS", "X": "HMS", "r": "HMS", "R": "HM",
}  # fmt: skip


class _Part(NamedTuple):
    text: str
    kind: Literal["words", "value", "date"] = "words"  # the pieces of a formatted date belong together


def check_template(name: str, template: object, parameters: Collection[str]) -> None:
    """Raise unless a tool's `confirm` is a template that names only its parameters."""
    if not isinstance(template, str) or not template.strip():
        raise TypeError(f"{name}: confirm must be a question, a function, True or False")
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
    """Return the question for a tool's `confirm`. Raise `Unsayable` if a value cannot be read out.

    It says every argument, even one that the template omits, unless `schema` shows it at an empty default.
    """
    properties = (schema or {}).get("properties", {})
    telling = {key: value for key, value in arguments.items() if not _is_unset(value, properties.get(key))}
    # "For None people" is no sentence, so a template that lacks a value gives way to the stock question.
    if not isinstance(template, str) or _names_none(template, arguments):
        return language.phrase("go_ahead", action=_with(_action(name), telling, language))
    question, said = _filled(template, arguments, language)
    if not (omitted := _without(telling, said)):
        return question
    if mark := _QUESTION_MARK.search(question):
        return _with(question[: mark.start()], omitted, language) + mark[0]
    rest = language.phrase("that_is_with", arguments=worded(omitted, language))
    return f"{question} {rest} {language.phrase('shall_go_on')}"


def described(name: str, arguments: Mapping[str, Any], language: Language) -> str:
    """Return an action in words, as "refund, with amount 20", or only its name if a value is unsayable."""
    with suppress(Unsayable):
        return _with(_action(name), arguments, language)
    return _action(name)


def _names_none(template: str, arguments: Mapping[str, Any]) -> bool:
    fields = [field for _, field, _, _ in Formatter().parse(template) if field]
    roots = [arguments[re.split(r"[.\[]", field)[0]] for field in fields]
    return any(root is None for root in roots) or any(
        Formatter().get_field(field, (), arguments)[0] is None for field in fields
    )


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
    """Return the template with its values, and the places of those that it says."""
    formatter, parts, said = Formatter(), list[_Part](), Said()
    dates: dict[Place, tuple[date | time, dict[int, str]]] = {}  # each format by its index in `parts`
    for literal, field, spec, _ in formatter.parse(template):
        parts.append(_Part(literal))
        if field is None:
            continue
        value, _ = formatter.get_field(field, (), arguments)
        spec, place = formatter.vformat(spec or "", (), arguments), tuple(re.findall(r"[^.\[\]]+", field))
        if spec and isinstance(value, date | time):
            spec = _on_twelve_hours(spec, value) if language.code == "en" else spec
            dates.setdefault(place, (value, {}))[1][len(parts)] = spec
            parts.append(_Part(""))
            continue
        is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool | Enum)
        words = worded_as(value, spec, language) if spec and is_number else worded(value, language)
        parts.append(_Part(words, "value"))
        said[place] = None
    for place, (value, given) in dates.items():
        specs = _with_year(list(given.values()))
        for index, spec in zip(given, specs, strict=True):
            parts[index] = _Part(spelled(format(value, spec), language, prose=True), "date")
        said.setdefault(place, _left_out(value, specs))
    return _joined(parts, language), said


def _without(parts: Mapping[Any, Any], said: Said) -> dict[Any, Any]:
    """Return the arguments, or parts of them, that have not been said."""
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


def _joined(parts: Sequence[_Part], language: Language) -> str:
    """Join a template's words and values, so that speech does not read two as one number or date."""
    text, after_value = "", False
    for index, (words, kind) in enumerate(parts):
        if is_value := kind == "value":
            following = "".join(part.text for part in parts[index + 1 :])
            if _LIKE_A_YEAR.fullmatch(words) and _is_read_as_year(text, following, language):
                words = f"{int(words):,}"
            text, words = _around_currency(text, words, language)
        if kind != "words" and _ENDS_IN_LINK.search(text):
            text += " "  # of a link, only the host is said
        text = _apart(text, words, language) if is_value or after_value else text + words
        after_value = is_value or (after_value and not words.strip())
    return text


def _is_read_as_year(before: str, following: str, language: Language) -> bool:
    if language.code == "en":
        return bool(re.search(rf"\b(?:[Ii]n|[Ss]ince|{_month(language)}\.?(?: \S+)?)\s+\Z", before))
    return language.code == "zh" and bool(_COUNT_OF_YEARS.match(following))


def _around_currency(before: str, value: str, language: Language) -> tuple[str, str]:
    """Move or spell a currency's sign before a value, since speech reads it only straight before a digit."""
    if not (currency := _ENDS_IN_CURRENCY.search(before)) or value[:1].isdigit():
        return before, value
    minus = language.values["minus"]
    if negative := re.match(f"(?:{minus}|{language.symbols['-']}) (?=[0-9])", value):
        return f"{before[: currency.start()]}{minus} {currency[0]}", value[negative.end() :]
    return f"{before[: currency.start(1)].rstrip()} {spelled(currency[1], language)} ".lstrip(), value


def _apart(before: str, after: str, language: Language) -> str:
    """Join two texts, with a break where they would be read as one number, fraction or date."""
    left, right = before.rstrip(), after.lstrip()
    if re.search(r"[0-9]/\Z", left) and right[:1].isdigit():  # not a fraction
        return f"{left[:-1]} {language.symbols['/']} {right}"
    if re.search(r"[0-9],?\Z", left) and right[:1].isdigit():
        return f"{left.removesuffix(',')}, {right}"
    if language.code == "en":
        month, day = _month(language), r"(?<![\w.,:-])[0-9]{1,2}(?!\w|[.,:][0-9])"
        day_follows = re.search(rf"\b{month}\.?\Z", left) and re.match(day, right)
        if day_follows or (re.search(rf"{day}\Z", left) and re.match(month, right)):
            return f"{left}, {right}"
    return before + after


def _month(language: Language) -> str:
    """Return a pattern for any month's name, whole or shortened."""
    names = language.values["months"].split()
    return rf"(?:{'|'.join(name[:length] for name in names for length in (len(name), 4, 3))})\b"


def _on_twelve_hours(spec: str, value: date | time) -> str:
    """Put a format's 24-hour clock as people say it, and not as "twenty hundred"."""
    return re.sub(r"%-?H:%M(?!:)|%R", "%I:%M %p", spec) if isinstance(value, datetime | time) else spec


def _with_year(specs: Sequence[str]) -> list[str]:
    """Return the formats of one date, with the year after its day and month if only that is missing."""
    completed = list(specs)
    if _shown(specs) & set("Ymd") == set("md"):
        last = max(index for index, spec in enumerate(specs) if _shown([spec]) & set("md"))
        words = specs[last].split(" ")
        at = max(index for index, word in enumerate(words) if _shown([word]) & set("md"))
        words[at] = re.sub(r"(?=,?\Z)", ", %Y", words[at], count=1)
        completed[last] = " ".join(words)
    return completed


def _left_out(value: date | time, specs: Sequence[str]) -> date | time | None:
    """Return the date, the time of day or both, where the formats do not show all of it."""
    shown = _shown(specs)
    has_date = shown >= set("Ymd")
    if not isinstance(value, datetime | time):
        return None if has_date else value
    needed = {"M": value.minute, "S": value.second, "f": value.microsecond, "z": value.tzinfo}
    has_hour = "H" in shown or shown >= set("Ip")
    has_time = has_hour and all(letter in shown for letter, part in needed.items() if part)
    if isinstance(value, time):
        return None if has_time else value
    if has_time:
        return None if has_date else value.date()
    return value.time().replace(tzinfo=_fixed_zone(value)) if has_date else value


def _fixed_zone(moment: datetime) -> timezone | None:
    """Return a moment's offset as a zone. A time alone has none in a zone that changes with the season."""
    return None if (offset := moment.utcoffset()) is None else timezone(offset)


def _shown(specs: Sequence[str]) -> set[str]:
    return {part for spec in specs for each in _DIRECTIVE.findall(spec) for part in _SHOWS.get(each, each)}
