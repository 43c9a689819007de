"""Finds which of a turn's words are each field of a request."""

import asyncio
import re
from dataclasses import dataclass, replace
from datetime import date
from itertools import pairwise
from typing import Any

from voice_server.choosing import values
from voice_server.choosing.fields import Field
from voice_server.choosing.request import Request
from voice_server.details.amounts import SPOKEN_NUMBER
from voice_server.understanding import queries
from voice_server.understanding.queries import Reader, Reading, Span

GIVEN, CHOSEN = 0.5, 0.5  # the least chances that a field is given, and that a choice is the one
ASKED_BONUS = 0.3  # when two fields claim the same words, for the one that was asked for
MOST_FIELDS, MOST_OPTIONS, MOST_AT_ONCE = 12, 8, 4
LONGEST_BARE_ANSWER = 3  # words
AND = re.compile(r",? (and|as well as|plus)( \w+){0,2} |, ")


@dataclass(frozen=True)
class Filling:
    """Reads values out of turns. Relative days count from `today`."""

    reader: Reader
    today: date

    async def new(self, request: Request, text: str) -> list[Request]:
        """Fill a new request. "Orders 12 and 14" makes two, which differ in that one field."""
        found = await self._spans(request, text, "", corrects=False)
        several = [each for each, spans in found if not each.is_list and _are_listed(text, spans)]
        if len(several) != 1:
            return [await self._filled(request, text, found)]
        (listed,) = (spans for each, spans in found if each is several[0])
        return [
            await self._filled(
                request, text, [(each, [span] if each is several[0] else spans) for each, spans in found]
            )
            for span in listed[:MOST_AT_ONCE]
        ]

    async def corrected(self, request: Request, text: str) -> Request:
        return await self._filled(request, text, await self._spans(request, text, "", corrects=True))

    async def answered(self, request: Request, text: str, *, is_answer: bool) -> Request:
        """Take the reply to `request.question`. If it `is_answer` and short, all of it may be the value."""
        asked = request.missing
        assert asked
        if (either := request.either.get(asked.name)) and (picked := either.picked(text)):
            return request.with_answer(picked)
        found = await self._spans(request, text, asked.question, corrects=False)
        if (
            is_answer
            and not found
            and (asked.parameter.kind != "str" or len(text.split()) <= LONGEST_BARE_ANSWER)
        ):
            found = [(asked, [Span(0, len(text))])]
        return await self._filled(request, text, found)

    async def _spans(
        self, request: Request, text: str, asked: str, *, corrects: bool
    ) -> list[tuple[Field, list[Span]]]:
        """Return the fields that the turn gives, with their words. No words serve two fields."""
        readings: list[tuple[float, Field, Reading]] = []
        for each in request.fields[:MOST_FIELDS]:
            now = str(request.values.get(each.name, "")) if corrects else None
            reading = await self.reader.read(
                queries.value(text, request.tool, each.told, asked=asked, now=now)
            )
            sureness = (
                reading.chance("yes")
                + max((span.chance for span in reading.spans), default=reading.chance("yes"))
            ) / 2
            if sureness >= GIVEN:
                readings.append((sureness + ASKED_BONUS * (each.question == asked), each, reading))
        found: list[tuple[Field, list[Span]]] = []
        taken: list[Span] = []
        for _, each, reading in sorted(readings, key=lambda claim: -claim[0]):
            spans = [_whole_words(text, span) for span in reading.spans]
            if each.parameter.kind in ("int", "float"):
                spans = list(dict.fromkeys(_whole_number(text, span, taken) for span in spans))
            if _is_chosen(each):
                found.append((each, spans or [Span(0, len(text))]))
            elif spans := [span for span in spans if not any(_overlap(span, other) for other in taken)]:
                found.append((each, spans))
                taken += spans
        return found

    async def _filled(self, request: Request, text: str, found: list[tuple[Field, list[Span]]]) -> Request:
        of_day = _words_of_day(text, found)
        for each, spans in found:
            before = None if each.is_list else request.values.get(each.name)
            spans = spans if each.is_list else sorted(spans, key=lambda span: round(span.chance, 1))
            said = [
                values.Words(text[: at.start], text[at.start : at.end], text[at.end :], of_day)
                for at in spans
            ]
            said = [words for words in said if _is_chosen(each) or not words.are_denied]
            said = said if each.is_list else said[-1:]
            read = [await self._value(each, text, words, before) for words in said] or [None]
            is_whole_list = not any(value is None or isinstance(value, values.Either) for value in read)
            request = request.with_value(
                each, read[0] if not each.is_list else read if is_whole_list else None
            )
        return request

    async def _value(self, field: Field, text: str, words: values.Words, before: Any) -> Any:
        if not _is_chosen(field):  # parsing a date can take half a second
            return await asyncio.to_thread(values.converted, field, words, self.today, before)
        if len(named := values.named_choices(field, words)) == 1:
            return named[0]
        options = list(field.options or (True, False))
        names = [str(option).lower() if isinstance(option, bool) else str(option) for option in options]
        places = (
            range(len(names))
            if len(names) <= MOST_OPTIONS
            else await self.reader.shortlist(words.own, names, MOST_OPTIONS)
        )
        about = words.own if field.is_list else text
        chances = {
            at: (await self.reader.read(queries.choice(about, field.parameter, names[at]))).chance("yes")
            for at in places
        }
        best = max(chances, key=chances.__getitem__)
        return options[best] if chances[best] >= CHOSEN else None


def _is_chosen(field: Field) -> bool:
    return field.parameter.kind in ("choice", "bool")


def _words_of_day(text: str, found: list[tuple[Field, list[Span]]]) -> str:
    """Return the words of a turn's only day and the next word, as in "Monday morning"."""
    days = [span for each, spans in found if each.parameter.kind == "date" for span in spans]
    if len(days) != 1:
        return ""
    return text[days[0].start : days[0].end] + "".join(re.findall(r"^ \w+", text[days[0].end :]))


def _whole_words(text: str, span: Span) -> Span:
    """Widen a span to whole words and numbers, so that 41 is never taken out of 412, or 12 out of 12.50."""
    pieces = re.finditer(r"\w+(?:(?:[-@_]|(?<=\d)[.,:/](?=\d)|\.(?=[a-z]))\w+)*", text)
    touched = [piece for piece in pieces if _overlap(Span(*piece.span()), span)]
    start, end = (touched[0].start(), touched[-1].end()) if touched else (span.start, span.end)
    return replace(span, start=min(start, span.start), end=max(end, span.end))


def _whole_number(text: str, span: Span, taken: list[Span]) -> Span:
    """Widen a span to the run of number words that it is in, unless another field has some of them."""
    for run in (Span(*found.span()) for found in SPOKEN_NUMBER.finditer(text)):
        if _overlap(run, span) and not any(_overlap(run, other) for other in taken):
            span = Span(min(run.start, span.start), max(run.end, span.end), span.chance)
    return span


def _overlap(one: Span, other: Span) -> bool:
    return one.start < other.end and other.start < one.end


def _are_listed(text: str, spans: list[Span]) -> bool:
    between = [text[one.end : other.start] for one, other in pairwise(spans)]
    return bool(between) and all(AND.fullmatch(each) for each in between) and between[-1] != ", "
