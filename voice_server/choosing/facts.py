"""Finds the sentence that answers a question, and words it for the caller without adding to it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from voice_server.documents.passages import sentences_of
from voice_server.documents.search import Passage
from voice_server.understanding import queries
from voice_server.understanding.queries import FACT_OPENING, Reader, Reading

MOST_READ = 8  # of more sentences, only the likeliest are read beside the question
MOST_SENTENCES = 400
CAPITALISED = re.compile(r"(?<= )(?:[A-Z]\S* )+$")
NEGATION = re.compile(r"(?i)\b(never|not|no)\b|n['’]t\b")
PRIVATE = 0.5  # the least chance on which an instruction is kept back
# An outright order to keep something back holds whatever the model makes of it.
FORBIDS = re.compile(r"(?i)(please |you (must|should) )?(never|do not|don['’]t)\b|you (must|should) not\b")
# In "You can park here" or "Your deposit is returned when you leave", it is the caller already.
IS_ABOUT_THE_AGENT = re.compile(
    r"(?i)you(?! (can|may|must|need|should|will|have to)\b)\b|your\b(?!.*\byou\b)"
)
# Instructions call the agent "you", which a caller would take for themselves.
AS_SPEAKER = {
    "you": "we",
    "your": "our",
    "yours": "ours",
    "you're": "we're",
    "you've": "we've",
    "you'll": "we'll",
}


@dataclass(frozen=True)
class Fact:
    """A sentence that may be said."""

    text: str
    heading: str = ""
    is_instruction: bool = False
    around: tuple[str, str] = ("", "")  # its heading and the next sentence, which may make it private

    @property
    def in_context(self) -> str:
        return f"{self.heading}: {self.text}" if self.heading else self.text


@dataclass(frozen=True)
class Found:
    """The words to say, and the chance that they answer the question."""

    words: str
    chance: float


def from_instructions(instructions: str) -> list[Fact]:
    placed = list(_under_headings("\n".join(instructions.splitlines())))
    return [
        Fact(sentence, is_instruction=True, around=(heading, following if heading == next_heading else ""))
        for (sentence, heading), (following, next_heading) in pairwise([*placed, ("", "")])
    ]


def _under_headings(instructions: str) -> Iterator[tuple[str, str]]:
    """Yield each sentence and its heading. Markdown's last until the next, and others for a paragraph."""
    section = heading = ""
    for paragraph in re.split(r"(?<![:\s])[ \t]*\n\s*\n", instructions):
        heading = section
        for line in re.split(r"\n\s*\n|\n(?=\s*[-*•#A-Z0-9])", paragraph):
            if marked := re.match(r"\s*#+ (.*)", line):
                section = heading = f"{marked[1].strip(' *:')}:"
                line = line[marked.end() :]
            for sentence in sentences_of(" ".join(line.strip(" \t-*•#").split())):
                if sentence.endswith(":"):
                    heading = f"{section} {sentence}".strip()
                else:
                    yield sentence, heading


def from_passages(passages: Sequence[Passage]) -> list[Fact]:
    return [Fact(each, passage.heading) for passage in passages for each in sentences_of(passage.text)]


async def best_fact(reader: Reader, question: str, facts: Sequence[Fact]) -> Found | None:
    """Return the sentence that is likeliest to answer a question, or None if that one is private."""
    facts = facts[:MOST_SENTENCES]
    if len(facts) > MOST_READ:
        places = await reader.shortlist(question, [fact.in_context for fact in facts], MOST_READ)
        facts = [facts[at] for at in places]
    readings = [(fact, await reader.read(queries.fact(question, fact.in_context))) for fact in facts]
    if not readings:
        return None
    fact, reading = max(readings, key=lambda each: each[1].chance("yes"))
    if not fact.is_instruction:
        return Found(fact.text, reading.chance("yes"))
    if await _is_private(reader, fact):
        return None
    return Found(_as_instruction_is_said(fact.text, reading), reading.chance("yes"))


async def _is_private(reader: Reader, fact: Fact) -> bool:
    if FORBIDS.match(fact.text):
        return True
    reading = await reader.read(queries.instruction(fact.text, *fact.around))
    return not reading.whole or reading.chance("private") >= PRIVATE


def _as_instruction_is_said(sentence: str, reading: Reading) -> str:
    """Leave out what only directs the agent, as in "Tell callers that ...", and speak as the business."""
    if spans := reading.spans:
        start = max(spans[0].start - len(FACT_OPENING), 0)
        part = sentence[sentence.rfind(" ", 0, start + 1) + 1 :]  # to its end, since that may hold a "not"
        if spans[0].is_name and (rest_of_name := CAPITALISED.search(sentence.removesuffix(part))):
            part = rest_of_name[0] + part
        if not NEGATION.search(sentence.removesuffix(part)):
            sentence = f"This is {part}" if spans[0].is_name else part[:1].upper() + part[1:]

    def as_speaker(found: re.Match[str]) -> str:
        word = AS_SPEAKER[found[0].lower().replace("’", "'")]
        return word.capitalize() if found[0][0].isupper() else word

    if IS_ABOUT_THE_AGENT.match(sentence):
        sentence = re.sub(r"(?i)\byou(?:rs?|['’](?:re|ve|ll))?\b", as_speaker, sentence)
    return sentence if sentence.endswith((".", "!", "?")) else f"{sentence}."
