"""What the understanding model can be asked, worded as it was in training.

A query sets the caller's words beside a context. Changing a context's wording or a label needs new weights.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

Kind = Literal[
    "act",
    "tool",
    "value",
    "choice",
    "fact",
    "confirm",
    "open",
    "task",
    "overlap",
    "agent",
    "parameter",
    "instruction",
]
_BINARY = ("no", "yes")
LABELS: dict[Kind, tuple[str, ...]] = {
    "act": (
        *("request", "steps", "question", "general", "chat", "hello", "thanks", "bye", "okay", "wait"),
        *("repeat", "abilities", "person"),
    ),
    "tool": _BINARY,
    "value": _BINARY,
    "choice": _BINARY,
    "fact": _BINARY,
    "confirm": ("yes", "more", "change", "no", "question", "unclear"),
    "open": ("answer", "aside", "leave", "switch", "unable", "wait", "repeat"),
    "task": ("cancel", "change", "add", "status", "again", "same", "unrelated"),
    "overlap": ("listening", "interrupting"),
    "agent": ("harmless", "claims", "states"),
    "parameter": ("given", "composed"),
    "instruction": ("sayable", "private"),
}
# Each token is outside a span, begins one or continues one, or is part of a business's name and description.
TAGS = ("outside", "begin", "inside", "name")
MOST_CHOICES = 8  # that a context lists
DESCRIPTION_WORDS, RESULT_WORDS = 40, 30
FACT_OPENING = "Answer: "


@dataclass(frozen=True)
class Query:
    """One pass of the model. Its spans are in `text`, except that those of a fact are in `context`."""

    kind: Kind
    text: str
    context: str = ""


@dataclass(frozen=True)
class Span:
    """Characters that the model has picked out."""

    start: int
    end: int
    chance: float = 1.0
    is_name: bool = False


@dataclass(frozen=True)
class Reading:
    """The model's answer to a query."""

    chances: Mapping[str, float] = field(default_factory=dict)  # by label
    spans: Sequence[Span] = ()
    whole: bool = True  # the text was short enough to be read to its end

    @property
    def label(self) -> str:
        return max(self.chances, key=self.chances.__getitem__, default="")

    def chance(self, *labels: str) -> float:
        """Return the chance that any of these labels is right."""
        return sum(self.chances.get(label, 0.0) for label in labels)


class Reader(Protocol):
    """A model that answers queries."""

    async def read(self, query: Query) -> Reading:
        """Answer one query. A reply waits for several, so each must take milliseconds."""

    async def shortlist(self, text: str, candidates: Sequence[str], most: int) -> list[int]:
        """Return the places of the `most` candidates that are likeliest to bear on a text."""
        return list(range(len(candidates)))[:most]


@dataclass(frozen=True)
class Parameter:
    """A tool's parameter, as the model is told of it."""

    name: str
    kind: str = "str"  # or int, float, bool, date, time, list or choice
    choices: Sequence[str] = ()
    description: str = ""

    @property
    def described(self) -> str:
        kind = ", ".join(map(in_words, self.choices[:MOST_CHOICES])) or self.kind
        return f"{in_words(self.name)} ({kind}) {_shortened(self.description, DESCRIPTION_WORDS)}".strip()


def in_words(name: str) -> str:
    """Return an identifier as words: "order id" for order_id or orderId."""
    return " ".join(re.sub(r"[_-]+|(?<=[a-z])(?=[A-Z])", " ", name).lower().split())


def act(text: str) -> Query:
    """What kind of turn is it? A span marks where each further request begins."""
    return Query("act", text)


def tool(text: str, name: str, description: str, choices: Sequence[str] = ()) -> Query:
    """Does it ask for this tool? `choices` are the values that its parameters offer."""
    among = f" ({', '.join(map(in_words, choices[:MOST_CHOICES]))})" if choices else ""
    return Query(
        "tool", text, f"I need: {in_words(name)}. {_shortened(description, DESCRIPTION_WORDS)}{among}"
    )


def value(
    text: str, tool_name: str, parameter: Parameter, *, asked: str = "", now: str | None = None
) -> Query:
    """Does it give this parameter, and in which words? `now` is given when the turn is a correction."""
    context = f"Find {parameter.described} for {in_words(tool_name)}."
    if asked:
        context += f" Asked: {_shortened(asked, RESULT_WORDS)}"
    return Query("value", text, context if now is None else f"{context} Was {now}".strip())


def choice(text: str, parameter: Parameter, option: str) -> Query:
    """Does it choose this value? That of a bool is "true" or "false"."""
    note = f" ({_shortened(parameter.description, RESULT_WORDS)})" if parameter.description else ""
    return Query("choice", text, f"The {in_words(parameter.name)}{note} is {in_words(option)}.")


def fact(text: str, sentence: str) -> Query:
    """Does this sentence answer it? Spans mark the part to say, unless all of it can be said."""
    return Query("fact", text, f"{FACT_OPENING}{sentence}")


def confirm(text: str, question: str) -> Query:
    """What does it say to a yes-or-no question? A span marks where the rest after a yes begins."""
    return Query("confirm", text, f"I agree to: {question}")


def open_answer(text: str, question: str) -> Query:
    """What does it say to a question for a detail?"""
    return Query("open", text, f"Reply to: {question}")


def task(text: str, request: str, result: str | None = None) -> Query:
    """What does it mean for a task, which is running unless it has a `result`?"""
    request = _shortened(request, DESCRIPTION_WORDS)
    finished = f"Finished: {request} Result: {_shortened(result or '', RESULT_WORDS)}"
    return Query("task", text, f"Running: {request}" if result is None else finished)


def overlap(text: str) -> Query:
    """Said over the agent, is it meant to stop it?"""
    return Query("overlap", text, "Stop")


def agents_words(sentence: str) -> Query:
    """Does a sentence of the chat model's claim an action, or state a fact about the business?"""
    return Query("agent", sentence, "Agent")


def source_of(tool_name: str, parameter: Parameter) -> Query:
    """Is this parameter said by the caller, or must a model compose it?"""
    return Query("parameter", f"{in_words(tool_name)}: {parameter.described}", "Source")


def instruction(sentence: str, heading: str = "", following: str = "") -> Query:
    """May a sentence of the instructions be read out? Its heading or the next sentence may forbid that."""
    around = (_shortened(each, RESULT_WORDS) for each in (heading, following))
    return Query("instruction", sentence, "Secret. Under: {} Then: {}".format(*around))


def _shortened(text: str, words: int) -> str:
    return " ".join(text.split()[:words])
