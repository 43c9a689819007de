"""Extracts the fields that a form or a request sends, and words them for a question."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from email.parser import BytesParser
from email.policy import HTTP
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from voice_server.computer.guardrail import QuestionWording
from voice_server.tools.wording import Unsayable

# Such as a token against forgery: too long to read out, and of no meaning to the caller.
_PAGE_CODE = re.compile(r"(?=.*[a-z])(?=.*[0-9A-Z])[\w+/=.:-]{20,}|[0-9A-F-]{32,}", re.ASCII)
_SHORTEST_PART_OF_CODE = 8
_FORM_ENCODED = re.compile(r"[^\s=&]+=[^\s&]*(?:&[^\s&]*)*")
_WHOLE_NUMBER, _NUMBER = re.compile("[1-9][0-9]{0,6}"), re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")


class Field(NamedTuple):
    """One value that would be sent."""

    label: str
    shown: str  # the value as a person sees it
    kind: str  # an input's type
    sent: str


def fields_of_query(url: str, kind: str = "hidden") -> list[Field]:
    pairs = parse_qsl(urlsplit(url).query, keep_blank_values=True)
    return [
        Field(name, value, kind, value) if value else Field("", name, kind, name) for name, value in pairs
    ]


def fields_of_body(body: bytes, content_type: str, hide: Callable[[str], str]) -> list[Field]:
    """Return the fields of a request's body, or raise `Unsayable` if it is not text.

    `hide` removes secrets before the body is split, which could cut one in two.
    """
    try:
        pairs = _pairs_in(body, content_type, hide)
    except (UnicodeDecodeError, RecursionError):
        raise Unsayable("it is not text") from None
    return [Field(name, value, "hidden", value) for name, value in pairs if value]


def _pairs_in(body: bytes, content_type: str, hide: Callable[[str], str]) -> list[tuple[str, str]]:
    if content_type.startswith("multipart/"):
        message = BytesParser(policy=HTTP).parsebytes(f"Content-Type: {content_type}\n\n".encode() + body)
        if message.is_multipart():
            return [_pair_of(part) for part in message.iter_parts()]
    text = body.decode()
    try:
        return list(_leaves("", json.loads(text, parse_int=str, parse_float=str, parse_constant=str)))
    except json.JSONDecodeError:
        if not _FORM_ENCODED.fullmatch(text):
            return [("", text)]
    try:
        return parse_qsl(hide(text), errors="strict")
    except UnicodeDecodeError:  # a page that names no encoding has this one
        return parse_qsl(hide(text), encoding="cp1252", errors="surrogateescape")


def _pair_of(part: Any) -> tuple[str, str]:
    name = str(part.get_param("name", "", "content-disposition"))
    return name, (part.get_payload(decode=True) or b"").decode()


def _leaves(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(f"{name} {key}".strip(), inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(name, inner)
    elif value is not None:
        yield name, value if isinstance(value, str) else json.dumps(value)


@dataclass
class FieldTracker:
    """A record of what was typed in one tab, and of the values that its newest question said."""

    wording: QuestionWording
    _typed: set[str] = field(default_factory=set)
    _passwords: set[str] = field(default_factory=set)
    _secret_fields: set[str] = field(default_factory=set)  # by name, since a script may encode their values
    _told: set[str] = field(default_factory=set)

    def note_typed(self, text: str, field_name: str, *, is_secret: bool) -> None:
        self._typed.add(text)
        if is_secret:
            self._passwords.add(text)
            self._secret_fields |= {field_name} - {""}

    def note_told(self, fields: Iterable[Field]) -> None:
        """Record the fields that the newest question says."""
        self._told = set(map(self._plain, fields))

    def untold(self, fields: Iterable[Field]) -> list[Field]:
        """Return the fields that the newest question did not say, apart from tokens that the page made."""
        return [
            each for each in fields if self._plain(each) not in self._told and not self._is_page_code(each)
        ]

    def address(self, url: str) -> str:
        """Word an address's host and path."""
        parts = urlsplit(url)
        return self.wording.value(f"{parts.hostname}{unquote(parts.path).removesuffix('/')}")

    def sentence(self, fields: list[Field]) -> str:
        """Return the sentence that says the fields, or "" if there are none."""
        phrase = self.wording.language.phrase
        words = [self._worded(each) for each in fields if not self._is_page_code(each)]
        words += [phrase("page_code")] * (len(words) < len(fields))
        return phrase("that_sends", data=", ".join(words)) if words else ""

    def _worded(self, each: Field) -> str:
        wording, value = self.wording, each.shown
        label = wording.label(re.sub(r"[_\[\]-]+", " ", wording.hidden(each.label)))
        is_encoded_secret = each.kind == "hidden" and each.label.rpartition(" ")[2] in self._secret_fields
        if not value or each.kind == "password" or value in self._passwords or is_encoded_secret:
            return label or wording.language.values["secret"]
        number = _NUMBER if each.kind in ("number", "range") else _WHOLE_NUMBER
        if each.kind != "tel" and number.fullmatch(wording.hidden(value)):
            return f"{label} {wording.number(Decimal(value))}".strip()
        is_chosen = each.kind.startswith("select") or each.kind in ("radio", "checkbox")
        return f"{label} {wording.label(value) if is_chosen else wording.value(value)}".strip()

    def _is_page_code(self, each: Field) -> bool:
        if each.kind != "hidden" or not _PAGE_CODE.fullmatch(each.sent):
            return False
        return not any(len(text) >= _SHORTEST_PART_OF_CODE and text in each.sent for text in self._typed)

    def _plain(self, each: Field) -> str:
        return self.wording.hidden(each.sent).replace("\r\n", "\n")
