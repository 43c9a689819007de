"""Reads the model-written turns, whose format `turns/README.md` describes."""

import re
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

FOLDER = Path(__file__).with_name("turns")
ABOUT_A_TASK = "cancel change add status again same unrelated"
MEANINGS = {
    "confirm": "yes more change no question unclear",
    "open": "answer aside leave switch unable wait repeat",
    "running": ABOUT_A_TASK,
    "finished": ABOUT_A_TASK,
    "alone": "request steps question general chat hello thanks bye okay wait repeat abilities person",
    "over": "listening interrupting",
    "agent": "harmless claims states",
    "parameter": "given composed",
    "instruction": "sayable private",
    "neighbour": "hides leaves",
}
REMARKS = ("chat", "thanks", "bye")
OTHERS = ("rule", "unknown", "cannot", *REMARKS)
MARK = re.compile(r"\[(\w+)(?:=([^:\]]*))?: ?([^\]]+)\]")
PARAMETER = re.compile(r"(\w+) (str|int|float|bool|date|time|list|choice\((.+?)\))(\?)?(?::\s*(.*))?")


@dataclass(frozen=True)
class Mark:
    """The words of a turn that give a parameter's value."""

    parameter: str
    start: int
    end: int
    choice: str | None


@dataclass(frozen=True)
class Turn:
    """What a caller says, with its values."""

    text: str
    marks: tuple[Mark, ...] = ()
    asked: str = ""
    now: tuple[tuple[str, str], ...] = ()  # the values that it corrects


@dataclass(frozen=True)
class Param:
    name: str
    kind: str
    choices: tuple[str, ...]
    description: str


@dataclass
class WrittenTool:
    name: str
    description: str
    parameters: list[Param] = field(default_factory=list)
    requests: list[Turn] = field(default_factory=list)
    follow_ups: list[Turn] = field(default_factory=list)  # answers and corrections


@dataclass
class Business:
    name: str
    tools: list[WrittenTool] = field(default_factory=list)
    facts: dict[str, list[str]] = field(default_factory=dict)  # the questions that each answers
    others: dict[str, list[str]] = field(default_factory=lambda: {kind: [] for kind in OTHERS})


@dataclass(frozen=True)
class Labelled:
    """A line under its context and its meaning."""

    kind: str
    context: str
    meaning: str
    text: str


@dataclass
class Written:
    """The contents of some files."""

    businesses: list[Business] = field(default_factory=list)
    labelled: list[Labelled] = field(default_factory=list)
    mistakes: list[str] = field(default_factory=list)


def unmarked(line: str) -> Turn:
    """Return a line's text without its marks, and where they were."""
    text, marks, done = "", [], 0
    for found in MARK.finditer(line):
        text += line[done : found.start()]
        marks.append(Mark(found[1], len(text), len(text) + len(found[3]), found[2]))
        text, done = text + found[3], found.end()
    if re.search(r"[\[\]]", text := text + line[done:]):
        raise ValueError("a mark is not of the form [name: words]")
    return Turn(text, tuple(marks))


def read(paths: Iterable[Path]) -> Written:
    written = Written()
    for path in paths:
        reader = _BusinessReader(written) if path.name.startswith("businesses") else _LabelReader(written)
        for number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
            keyword, _, text = line.strip().partition(" ")
            try:
                if keyword and not keyword.startswith("#"):
                    reader.take(keyword, text.strip())
            except (ValueError, IndexError, KeyError) as error:
                written.mistakes.append(f"{path}:{number}: {error}")
    return written


class _LabelReader:
    def __init__(self, written: Written) -> None:
        self._labelled, self._kind, self._context = written.labelled, "", ""

    def take(self, keyword: str, text: str) -> None:
        if keyword in MEANINGS:
            self._kind, self._context = keyword, text
        elif keyword not in MEANINGS[self._kind].split() or not text:
            raise ValueError(f"{keyword} is no meaning under {self._kind}, or has no text")
        elif keyword == "more" and " | " not in text:
            raise ValueError("more needs a |")
        else:
            unmarked(text)
            self._labelled.append(Labelled(self._kind, self._context, keyword, text))


class _BusinessReader:
    def __init__(self, written: Written) -> None:
        self._businesses, self._asked = written.businesses, ""
        self._now: tuple[tuple[str, str], ...] = ()

    def take(self, keyword: str, text: str) -> None:
        if keyword == "business":
            self._businesses.append(Business(text))
            return
        business = self._businesses[-1]
        match keyword:
            case "fact":
                business.facts[text] = []
            case "q":
                list(business.facts.values())[-1].append(text)
            case "tool":
                name, _, description = text.partition(":")
                business.tools.append(WrittenTool(name, description.strip()))
            case "param" if found := PARAMETER.fullmatch(text):
                choices = tuple(each.strip() for each in found[3].split("|")) if found[3] else ()
                kind = "choice" if choices else found[2]
                business.tools[-1].parameters.append(Param(found[1], kind, choices, found[5] or ""))
            case "ask":
                self._asked = text.partition(":")[2].strip()
            case "now":
                pairs = (each.partition("=") for each in text.split(";"))
                self._now = tuple((name.strip(), value.strip()) for name, _, value in pairs)
            case "say" | "a" | "fix":
                self._add_turn(business.tools[-1], keyword, unmarked(text))
            case _ if keyword in OTHERS:
                business.others[keyword].append(text)
            case _:
                raise ValueError(f"cannot read this {keyword} line")

    def _add_turn(self, tool: WrittenTool, keyword: str, turn: Turn) -> None:
        parameters = {each.name: each for each in tool.parameters}
        for mark in turn.marks:
            if not (parameter := parameters.get(mark.parameter)):
                raise ValueError(f"{tool.name} has no parameter {mark.parameter}")
            allowed = ("true", "false") if parameter.kind == "bool" else parameter.choices
            if allowed and mark.choice not in (*allowed, ""):
                raise ValueError(f"{mark.parameter} needs one of its values after an =")
        if keyword == "say":
            tool.requests.append(turn)
        else:
            asked, now = (self._asked, ()) if keyword == "a" else ("", self._now)
            tool.follow_ups.append(Turn(turn.text, turn.marks, asked, now))


if __name__ == "__main__":
    found = read(map(Path, sys.argv[1:]))
    print(len(found.businesses), "businesses;", dict(Counter(each.kind for each in found.labelled)))
    sys.exit("\n".join(found.mistakes) or None)
