"""An understanding model that reads each turn as a test says, so that the code around it is tested alone."""

import re

from voice_server.engines.protocols import Understanding
from voice_server.understanding.queries import LABELS, Reading, Span, in_words

DEFAULTS = {
    "act": "request", "confirm": "unclear", "open": "answer", "task": "unrelated", "overlap": "interrupting",
    "agent": "harmless", "parameter": "given", "instruction": "sayable",
}  # fmt: skip


class Scripted(Understanding):
    """`script` gives each turn's labels by kind of query, and its `tool`, `fact`, `rest` and values."""

    languages = ("en",)

    def __init__(self, script):
        self.script, self.asked = script, []

    async def read(self, query):
        self.asked.append(query)
        told = self.script.get(query.text, {})
        if isinstance(told, Exception):
            raise told
        match query.kind:
            case "tool":
                return yes_if(f"need: {in_words(told.get('tool', '?'))}." in query.context)
            case "fact":
                return yes_if(
                    told.get("fact", "?!") in query.context, spans_of(told.get("part"), query.context)
                )
            case "choice":
                return yes_if(query.context.endswith(f" is {told.get('choice')}."))
            case "value":
                words = told.get(re.match(r"Find (.+?) \(", query.context)[1].replace(" ", "_") + "_", None)
                return yes_if(words, spans_of(words, query.text))
        label = told.get(query.kind, DEFAULTS[query.kind])
        return Reading(
            {each: float(each == label) for each in LABELS[query.kind]},
            spans_of(told.get("rest"), query.text),
        )


def yes_if(is_so, spans=()):
    return Reading({"yes": float(bool(is_so)), "no": float(not is_so)}, spans)


def spans_of(words, text):
    found = [each for each in ([words] if isinstance(words, str) else words or []) if each in text]
    return [Span(text.index(each), text.index(each) + len(each)) for each in found]
