"""The question that a caller must say yes to, made from the arguments that the tool will really get."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from enum import Enum
from string import Formatter
from typing import Any

from voice_server.languages import Language

# What the speech filter would take for markup and leave unsaid.
UNSPOKEN = re.compile(r"[<>*`\[\]#|~\\{}]")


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


def question_for(name: str, template: str | bool, arguments: Mapping[str, Any], language: Language) -> str:
    if isinstance(template, str):
        return _Spoken().vformat(template, (), arguments)
    return language.phrase("go_ahead", action=described(name, arguments, language))


def described(name: str, arguments: Mapping[str, Any], language: Language) -> str:
    """An action in words: "refund, with order id 7, amount 20"."""
    action = re.sub("[_-]+", " ", name).strip()
    if not arguments:
        return action
    return language.phrase("with_arguments", action=action, arguments=sayable(_worded(arguments)))


class _Spoken(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        return sayable(format(value, format_spec) if format_spec else _worded(value))


def _worded(value: Any) -> str:
    match value:
        case Enum():
            return _worded(value.value)
        case float() if value.is_integer():
            return str(int(value))
        case Mapping():
            return ", ".join(f"{str(key).replace('_', ' ')} {_worded(item)}" for key, item in value.items())
        case list() | tuple() | set():
            return ", ".join(map(_worded, value))
    return _worded(value.model_dump()) if hasattr(value, "model_dump") else str(value)


def sayable(text: str) -> str:
    """A model chose the value, so nothing in it may go unheard: of a link, only the host would be said."""
    text = re.sub(r"(?:\w+://|www\.)\S+", lambda link: re.sub("[:/?&=]+", " ", link[0]), text)
    visible = "".join(" " if unicodedata.category(letter)[0] == "C" else letter for letter in text)
    return " ".join(UNSPOKEN.sub(" ", visible).split())
