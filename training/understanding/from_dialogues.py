"""Makes examples from the Schema-Guided Dialogue files, without their held-out parts."""

import random
import re
from collections.abc import Iterator
from pathlib import Path

from num2words import num2words

from benchmarks.understanding import dialogues
from benchmarks.understanding.dialogues import Row
from training.understanding.example import Example, binary
from voice_server.understanding import queries
from voice_server.understanding.queries import Parameter, Span

# The set labels a wish to book as the search before it, which would teach that booking is searching.
BOOKING = re.compile(r"(?i)\b(book|reserv|buy|purchas|appointment|schedul|rent|ticket|play|listen|watch)")
LONGEST_ASKED = 14  # words
ACTS = {"GOODBYE": ["bye"], "THANK_YOU": ["thanks", "bye"], "REQUEST": ["question", "request"]}


class Dialogues:
    """The turns that training may see. Each method draws one epoch's examples of a kind."""

    def __init__(self, folder: Path, chance: random.Random) -> None:
        self._chance, self._services = chance, dialogues.services(folder)
        self._read_backs = [
            row
            for row in dialogues.rows(folder, "read-backs")
            if not dialogues.is_held_out_question(row["asked"])
        ]
        self._turns = [
            row
            for row in dialogues.rows(folder, "requests")
            if not dialogues.is_held_out_service(row["service"])
            and not (row["asked"] and dialogues.is_held_out_question(row["asked"]))
        ]

    def epoch(self) -> Iterator[Example]:
        sample, turns = self._chance.sample, self._turns
        for row in sample([row for row in turns if row["tool"] and "INFORM_INTENT" in row["acts"]], 650):
            yield from self._tools(row)
        for row in sample(
            [row for row in turns if row["open"] and (row["values"] or not row["asked"])], 1700
        ):
            yield from self._values(row)
        for row in sample(
            [row for row in turns if not row["asked"] or row["acts"] in map(_alone, ACTS)], 350
        ):
            labels = ACTS[row["acts"][0]] if row["asked"] else ["request", "question", "general"]
            yield Example(queries.act(row["said"]), labels, None if row["asked"] else [])
        for meaning, count in (("yes", 450), ("yes, and a question", 450), ("change", 1000)):
            yield from map(
                _read_back, sample([row for row in self._read_backs if row["meaning"] == meaning], count)
            )

    def _tools(self, row: Row) -> Iterator[Example]:
        own = self._services[row["service"]]["intents"]
        right = next((each for each in own if each["name"] == row["tool"]), None)
        if not right or (not right["is_transactional"] and BOOKING.search(row["said"])):
            return
        domain = row["service"].partition("_")[0]
        others = [
            intent
            for name, service in self._services.items()
            if not name.startswith(domain) and not dialogues.is_held_out_service(name)
            for intent in service["intents"]
        ]
        # A later turn leans on the talk before it for its domain, so it is set only against its own service.
        siblings = [each for each in own if each["is_transactional"] != right["is_transactional"]]
        wrong = self._chance.choice(siblings * len(others) + others * (not row["asked"]) or [None])
        for intent in filter(None, (right, wrong)):
            yield binary(queries.tool(row["said"], intent["name"], intent["description"]), intent is right)

    def _values(self, row: Row) -> Iterator[Example]:
        service, said, chance = self._services[row["service"]], row["said"], self._chance
        if not (intent := next((each for each in service["intents"] if each["name"] == row["open"]), None)):
            return
        parameters, values = dialogues.parameters_of(service, intent), row["values"]
        corrects = "NEGATE" in row["acts"]
        is_short = row["asked"].endswith("?") and len(row["asked"].split()) <= LONGEST_ASKED
        asked = row["asked"] if is_short and not corrects else ""
        if not (asked or corrects or len(said.split()) > 5):
            return
        given = [each for each in parameters if values.get(each.name, "dontcare") != "dontcare"]
        lacking = [each for each in parameters if values.get(each.name, "dontcare") == "dontcare"]
        for parameter in [
            *chance.sample(given, min(len(given), 1)),
            *chance.sample(lacking, min(len(lacking), 1)),
        ]:
            told = parameter
            if chance.random() < 0.4:  # many authors describe no parameter
                told = Parameter(parameter.name, parameter.kind, parameter.choices)
            query = queries.value(said, intent["name"], told, asked=asked, now="" if corrects else None)
            if parameter in lacking:
                yield binary(query, False, [])
                continue
            spans = _spans(said, parameter, value := values[parameter.name])
            yield binary(query, True, spans)
            if spans is None and (
                options := ("True", "False") if parameter.kind == "bool" else parameter.choices
            ):
                wrong = chance.choice([each for each in options if each != value])
                for option in (value, wrong):
                    yield binary(queries.choice(said, parameter, option), option == value)


def _alone(act: str) -> list[str]:
    return [act]


def _spans(said: str, parameter: Parameter, value: str) -> list[Span] | None:
    """Return where a value stands in the words, or None if it does not stand there just once."""
    ways = [value, num2words(int(value))] if parameter.kind == "int" and value.isdigit() else [value]
    found = list(re.finditer(rf"(?i)(?<![\w:])(?:{'|'.join(map(re.escape, ways))})(?![\w:])", said))
    return [Span(*found[0].span())] if len(found) == 1 else None


def _read_back(row: Row) -> Example:
    query = queries.confirm(row["said"], row["asked"])
    if row["meaning"] != "yes, and a question":
        return Example(query, [row["meaning"]], [] if row["meaning"] == "yes" else None)
    rest = re.fullmatch(r"[^?]*?[.!,] +([^.!,?]+\?.*)", row["said"])
    return Example(query, ["more"], [Span(rest.start(1), rest.start(1) + 1)] if rest else None)
