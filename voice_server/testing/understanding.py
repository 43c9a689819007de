"""A fake of the model that reads what a turn means."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from voice_server.engines import protocols
from voice_server.languages.cues import plain
from voice_server.understanding.queries import LABELS, Query, Reading

CHANGE = r".*\b(but|instead|meant?|make (it|that)|wrong)\b|no \w+ ?\w*$"
# For each kind of query, the labels that a turn's opening words give it. The last is for any other turn.
BY_WORDS: Mapping[str, Mapping[str, str]] = {
    "confirm": {
        "no": r"no (thanks )?don't",
        "change": CHANGE,
        "question": r"(wh\w+|how|is|are|do|does|can) ",
        "unclear": "",
    },
    "task": {
        "cancel": r"(oh )?cancel the ",
        "status": r"how is .* going|any news",
        "change": CHANGE,
        "add": r"(only|also|just)\b",
        "same": r"(and )?(what|how) about\b",
        "unrelated": "",
    },
    "open": {"answer": ""},
    "overlap": {"interrupting": ""},
}


@dataclass
class FakeUnderstanding(protocols.Understanding):
    """Gives a turn the label that `meanings` has for it. Without one, a few plain words decide.

    "Make it five" and "I meant Friday" are changes, and "only" or "also" adds to a task, and
    "Cancel the refund" cancels one. It chooses no tools and finds no values.
    """

    meanings: Mapping[str, str] = field(default_factory=dict)
    languages: Sequence[str] = ("en",)

    async def read(self, query: Query) -> Reading:
        said, labels = plain(query.text), LABELS[query.kind]
        given = (label for text, label in self.meanings.items() if plain(text) == said and label in labels)
        guessed = (label for label, words in BY_WORDS.get(query.kind, {}).items() if re.match(words, said))
        return Reading({next(given, None) or next(guessed, labels[0]): 1.0})
