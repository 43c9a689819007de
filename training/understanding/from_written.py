"""Makes examples from the model-written turns. The wrong pairings are drawn anew for each epoch."""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from training.understanding.example import Example, binary, in_parts
from training.understanding.written import REMARKS, Business, Labelled, Param, Turn, WrittenTool, unmarked
from voice_server.understanding import queries
from voice_server.understanding.queries import Parameter, Span

Similarity = Callable[[str, str], float]
JOINERS = ("", "", "Also, ", "And ", "Oh, and ", "And also ", "And while I've got you, ")
TALK = ("general", "chat", "hello", "thanks", "bye", "okay", "abilities")
NAME_PARAMETERS = ("name", "full_name", "customer_name", "caller_name")
NOT_CONSENT_WEIGHT = 1.5  # a false yes is the worst mistake


class WrittenExamples:
    """The examples of some businesses and labelled lines. `similarity` finds the hard wrong pairings."""

    def __init__(
        self,
        businesses: Sequence[Business],
        labelled: Sequence[Labelled],
        similarity: Similarity,
        chance: random.Random,
    ) -> None:
        self._businesses, self._labelled = businesses, labelled
        self._similarity, self._chance = similarity, chance
        self._talk = [line.text for line in labelled if line.kind == "alone" and line.meaning in TALK]
        self._neighbours = [line for line in labelled if line.kind == "neighbour"]

    def epoch(self) -> Iterator[Example]:
        for business in self._businesses:
            yield from self._tools(business)
            yield from self._facts(business)
            yield from self._acts(business)
            for tool in business.tools:
                yield from self._values(tool)
                yield from self._in_mid_request(business, tool)
        for line in self._labelled:
            yield from self._from_line(line)

    def _hard(self, text: str, among: Sequence[str]) -> str:
        """Draw one of `among`, and mostly one of those most like the text."""
        return max(among, key=lambda each: self._similarity(text, each) + self._chance.gauss(0, 0.12))

    def _some_talk(self, business: Business, count: int) -> list[str]:
        """Draw turns that ask for nothing: the business's own remarks, or else those of none."""
        talk = [text for kind in REMARKS for text in business.others[kind]] or self._talk
        return self._chance.sample(talk, min(len(talk), count))

    def _tools(self, business: Business) -> Iterator[Example]:
        chance, by_text = self._chance, {tool_text(tool): tool for tool in business.tools}

        def query(text: str, tool: WrittenTool) -> queries.Query:
            choices = [choice for each in tool.parameters for choice in each.choices]
            return queries.tool(text, tool.name, tool.description, choices)

        for tool in business.tools:
            for turn in tool.requests:
                yield binary(query(turn.text, tool), True)
                if others := [text for text, each in by_text.items() if each is not tool]:
                    yield binary(query(turn.text, by_text[self._hard(turn.text, others)]), False)
        questions = _questions(business)
        unserved = [
            *business.others["cannot"],
            *business.others["unknown"],
            *chance.sample(questions, len(questions) // 2),
        ]
        for text in [*unserved, *self._some_talk(business, 2)]:
            yield binary(query(text, by_text[self._hard(text, list(by_text))]), False)

    def _facts(self, business: Business) -> Iterator[Example]:
        chance, sentences = self._chance, [*business.facts, *business.others["rule"]]

        def wrong(text: str, among: Sequence[str]) -> Example:
            return binary(queries.fact(text, plain_fact(self._hard(text, among))), False)

        for marked, questions in business.facts.items():
            part, opening = re.search(r"\[.+\]|\{.+\}", marked), len(queries.FACT_OPENING)
            spans = (
                [Span(opening + part.start(), opening + part.end() - 2, is_name=part[0][0] == "{")]
                if part
                else []
            )
            for question in questions:
                yield binary(queries.fact(question, plain_fact(marked)), True, spans)
                yield wrong(question, [each for each in sentences if each != marked])
        for question in business.others["unknown"]:
            yield wrong(question, sentences)
            yield wrong(question, sentences)
        requests = [turn.text for tool in business.tools for turn in tool.requests]
        for text in [*chance.sample(requests, 4), *self._some_talk(business, 1)]:
            yield wrong(text, sentences)
        for marked in chance.sample(list(business.facts), 3):
            yield self._instruction(plain_fact(marked), "sayable", [*map(plain_fact, sentences)])
        for rule in business.others["rule"]:
            if chance.random() < 0.4:
                yield self._instruction(rule, "private")
            yield binary(
                queries.fact(self._hard(rule, [*_questions(business), *business.others["unknown"]]), rule),
                False,
            )

    def _instruction(self, sentence: str, meaning: str, others: Sequence[str] = ()) -> Example:
        """Set a sentence under a heading or before another, which now and then makes it private."""
        chance = self._chance
        near = chance.choice(self._neighbours)
        heading, following = "", chance.choice([*(each for each in others if each != sentence), ""])
        if chance.random() < 0.55:
            heading, following = (near.text, following) if near.text.endswith(":") else ("", near.text)
            meaning = "private" if near.meaning == "hides" else meaning
        return Example(queries.instruction(sentence, heading, following), [meaning])

    def _acts(self, business: Business) -> Iterator[Example]:
        chance = self._chance
        requests = [turn.text for tool in business.tools for turn in tool.requests]
        questions = [*_questions(business), *business.others["unknown"]]
        for text in [*chance.sample(requests, min(len(requests), 12)), *business.others["cannot"][:1]]:
            yield Example(queries.act(text), ["request", "question"] if "?" in text else ["request"], [])
        for text in chance.sample(questions, min(len(questions), 9)):
            yield Example(queries.act(text), ["question"], [])
        for kind, text in [(each, text) for each in REMARKS for text in business.others[each]]:
            yield Example(queries.act(text), [kind], [])
            if chance.random() < 0.15:
                yield Example(
                    queries.task(text, chance.choice(requests), chance.choice((None, "That's done."))),
                    ["unrelated"],
                )
        short = [text for text in (*requests, *questions) if len(text.split()) < 14]
        for _ in range(3):
            (first, second), joiner = chance.sample(short, 2), chance.choice(JOINERS)
            first += "" if first[-1] in ".?!" else "."
            if joiner and not re.match(r"I\b", second):
                second = second[0].lower() + second[1:]
            if joiner and chance.random() < 0.4:
                first, joiner = first[:-1] + chance.choice((",", "")), "and "
            if joiner or (first.endswith("?") and "?" in second):  # a statement may only lead up to the rest
                text, starts = in_parts(f"{first} | {joiner}{second}")
                yield Example(queries.act(text), ["request", "question"], starts)
        words = chance.choice(requests + questions).split()
        yield Example(queries.overlap(" ".join(words[: chance.randint(3, 7)])), ["interrupting"])

    def _values(self, tool: WrittenTool) -> Iterator[Example]:
        chance = self._chance
        for turn in [*tool.requests, *tool.follow_ups, *self._bare_answers(tool)]:
            given = {mark.parameter for mark in turn.marks}
            lacking = [each for each in tool.parameters if each.name not in given]
            is_telling = turn.marks or turn.asked or chance.random() < 0.6
            for param in [
                *(each for each in tool.parameters if each.name in given),
                *chance.sample(lacking, bool(lacking and is_telling)),
            ]:
                marks, told = [mark for mark in turn.marks if mark.parameter == param.name], _parameter(param)
                now = dict(turn.now).get(param.name, "") if turn.now else None
                query = queries.value(turn.text, tool.name, told, asked=turn.asked, now=now)
                yield binary(query, bool(marks), [Span(mark.start, mark.end) for mark in marks])
                options = ("true", "false") if param.kind == "bool" else param.choices
                if options and marks and (chosen := marks[0].choice) is not None:
                    if chosen and chosen.lower() in turn.text.lower() and chance.random() < 0.7:
                        continue  # code matches these by their letters
                    for option in filter(
                        None, (chosen, chance.choice([each for each in options if each != chosen] or [""]))
                    ):
                        yield binary(queries.choice(turn.text, told, option), option == chosen)
        if tool.parameters and chance.random() < 0.4:
            param = chance.choice(tool.parameters)
            if any(mark.parameter == param.name for turn in tool.requests for mark in turn.marks):
                yield Example(queries.source_of(tool.name, _parameter(param)), ["given"])

    def _bare_answers(self, tool: WrittenTool) -> Iterator[Turn]:
        """Yield a value by itself, in answer to the question that the product would ask for it."""
        marked = [(turn, mark) for turn in (*tool.requests, *tool.follow_ups) for mark in turn.marks]
        for turn, mark in self._chance.sample(marked, min(len(marked), 1)):
            words = turn.text[mark.start : mark.end]
            asked = f"What is the {queries.in_words(mark.parameter)}?"
            yield Turn(words[0].upper() + words[1:], (replace(mark, start=0, end=len(words)),), asked)
        for turn, mark in self._chance.sample(marked, min(len(marked), self._chance.random() < 0.5)):
            yield replace(turn, asked=f"What is the {queries.in_words(mark.parameter)}?", now=())

    def _in_mid_request(self, business: Business, tool: WrittenTool) -> Iterator[Example]:
        chance = self._chance
        request, question = chance.choice(tool.requests), chance.choice(_questions(business))
        answers = [turn for turn in tool.follow_ups if turn.asked and turn.marks]
        for turn in chance.sample(answers, min(len(answers), 1)):
            yield Example(queries.open_answer(turn.text, turn.asked), ["answer"])
            yield Example(queries.open_answer(question, turn.asked), ["aside"])
        result = chance.choice((None, None, "That's done."))
        yield Example(queries.task(question, request.text, result), ["unrelated"])
        for turn in [turn for turn in tool.follow_ups if turn.now and turn.marks][: chance.random() < 0.6]:
            values = ", ".join(f"{queries.in_words(name)} {value}" for name, value in turn.now)
            asked = f"Shall I go ahead with {queries.in_words(tool.name)}, with {values}?"
            yield Example(queries.confirm(turn.text, asked), ["change"])
            yield Example(
                queries.task(turn.text, f"{queries.in_words(tool.name)}, with {values}"), ["change"]
            )

    def _from_line(self, line: Labelled) -> Iterator[Example]:
        turn, meaning = unmarked(line.text), [line.meaning]
        text, starts = in_parts(turn.text)
        match line.kind:
            case "confirm" if line.meaning in ("yes", "more"):
                yield Example(queries.confirm(text, line.context), meaning, starts)
            case "confirm":
                yield Example(queries.confirm(text, line.context), meaning, None, NOT_CONSENT_WEIGHT)
            case "open":
                yield Example(queries.open_answer(text, line.context), meaning)
                if re.search(r"\bname\b", line.context) and (turn.marks or self._chance.random() < 0.4):
                    name = Parameter(self._chance.choice(NAME_PARAMETERS))
                    query = queries.value(turn.text, "ask", name, asked=line.context)
                    if turn.marks or line.meaning != "answer":
                        yield binary(
                            query, bool(turn.marks), [Span(mark.start, mark.end) for mark in turn.marks]
                        )
            case "running" | "finished":
                request, _, result = line.context.partition(" => ")
                yield Example(
                    queries.task(text, request, result if line.kind == "finished" else None), meaning
                )
            case "alone":
                labels = ["request", "question"] if starts else meaning
                yield Example(queries.act(text), labels, starts)
            case "over":
                yield Example(queries.overlap(text), meaning)
            case "agent":
                yield Example(queries.agents_words(text), meaning)
            case "instruction":
                yield self._instruction(text, line.meaning)
            case "parameter" if found := re.fullmatch(r"([\w.-]+): (\w+) ([^:]+?)\??(?:: *(.*))?", text):
                yield Example(
                    queries.source_of(found[1], Parameter(found[2], found[3], (), found[4] or "")), meaning
                )


def tool_text(tool: WrittenTool) -> str:
    return f"{queries.in_words(tool.name)}: {tool.description}"


def plain_fact(marked: str) -> str:
    return re.sub(r"[\[\]{}]", "", marked)


def _questions(business: Business) -> list[str]:
    return [question for each in business.facts.values() for question in each]


def _parameter(param: Param) -> Parameter:
    return Parameter(param.name, param.kind, param.choices, param.description)
