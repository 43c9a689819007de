"""Judges what a turn means for a question or a task: a stock phrase by a list, and the rest by the model.

With no model for the language, whatever is not a stock phrase is unclear, or unrelated to the task.
"""

import re
from dataclasses import dataclass
from typing import Literal, cast

from text_to_num import alpha2digit

from voice_server.languages.cues import Cues, has_question_mark, plain, shared_words
from voice_server.understanding import queries
from voice_server.understanding.queries import Reader, Reading

# "other" is about something else, and leaves the question open.
Verdict = Literal["yes", "no", "change", "other", "unclear"]
Reply = Literal["answer", "aside", "leave", "switch", "unable", "wait", "repeat"]
Steering = Literal["cancel", "cancel all", "unsure", "change", "add", "status", "again", "same", "unrelated"]

# The least chance on which to act. The more harm a mistake does, the higher it is.
CONSENT, REFUSAL, CANCELLATION, DIVERSION, LIKELY = 0.96, 0.7, 0.7, 0.7, 0.5


@dataclass(frozen=True)
class Answer:
    """What a turn says to a yes-or-no question."""

    verdict: Verdict
    rest: str = ""  # after a yes, a further question or request


@dataclass(frozen=True)
class Meanings:
    """The judge for one language."""

    cues: Cues
    reader: Reader | None

    async def of_answer(self, text: str, question: str) -> Answer:
        if stock := self.cues.answer_in(text):
            return Answer(stock)
        answer = await self._read_answer(text, question)
        return (
            Answer("no")
            if answer.verdict in ("unclear", "other") and self._gives_up(text, question)
            else answer
        )

    async def _read_answer(self, text: str, question: str) -> Answer:
        if not self.reader or not plain(text):
            return Answer("other" if has_question_mark(text) and len(plain(text).split()) > 2 else "unclear")
        reading = await self.reader.read(queries.confirm(text, question))
        if reading.whole and reading.chance("yes", "more") >= CONSENT:
            rest = _rest(text, reading)
            if _has_other_number(yes := text.removesuffix(rest), question):
                return Answer("change")
            return (
                Answer("unclear") if await _has_condition(self.reader, yes, question) else Answer("yes", rest)
            )
        if reading.chance("no") >= REFUSAL:
            return Answer("no")
        if reading.chance("change") >= LIKELY:
            return Answer("change")
        return Answer("other" if reading.chance("question") >= LIKELY else "unclear")

    async def of_reply(self, text: str, question: str) -> Reply:
        """Judge what a turn says to a question for a detail. In doubt it is the answer, which is checked."""
        if self._gives_up(text, question):
            return "leave"
        if not self.reader or not any(map(str.isalpha, text)):
            return "aside" if self.cues.steering_in(text) == "status" else "answer"
        reading = await self.reader.read(queries.open_answer(text, question))
        if reading.chance("answer") > 1 - DIVERSION:
            return "answer"
        return (
            "aside"
            if reading.label == "leave" and reading.chance("leave") < LIKELY
            else cast(Reply, reading.label)
        )

    async def of_talk(self, text: str, request: str, result: str | None = None) -> Steering:
        """Judge what a turn means for a task, which is running unless it has a `result`."""
        if stock := self.cues.steering_in(text):
            return stock
        if not self.reader:
            return "again" if plain(text) == plain(request) else "unrelated"
        reading = await self.reader.read(queries.task(text, request, result))
        if reading.label == "cancel" and reading.chance("cancel") < CANCELLATION:
            return "unsure"
        return "unrelated" if reading.chance("unrelated") >= 0.4 else cast(Steering, reading.label)

    def _gives_up(self, text: str, question: str) -> bool:
        """Return whether a turn is a stock cancellation, and not the question's own word."""
        return self.cues.steering_in(text) in ("cancel", "cancel all") and not shared_words(text, question)


async def _has_condition(reader: Reader, yes: str, question: str) -> bool:
    """Return whether a yes follows a demand, as in "Drop the fee and I'm in": its opening alone is no yes."""
    opening, *after = yes.split(" and ", 1)
    if not after:
        return False
    return (await reader.read(queries.confirm(opening.rstrip(","), question))).chance("yes", "more") < CONSENT


def _has_other_number(yes: str, question: str) -> bool:
    """Return whether a yes has a number that the question lacks, or has one before another number's unit."""
    asked, said = (re.findall(r"([0-9]+)(?= ([a-z]{4,})|)", _with_digits(each)) for each in (question, yes))
    numbers, units = {number for number, _ in asked} | {"1", "00"}, {unit for _, unit in asked if unit}
    return any(
        number not in numbers or (unit in units and (number, unit) not in asked) for number, unit in said
    )


def _with_digits(text: str) -> str:
    return re.sub(r"(?<=[0-9]),(?=[0-9]{3})", "", alpha2digit(text.lower(), "en", threshold=0))


def _rest(text: str, reading: Reading) -> str:
    if reading.chance("more") <= reading.chance("yes"):
        return ""
    return text[reading.spans[0].start :] if reading.spans else text
