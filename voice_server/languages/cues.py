"""What a turn says about a question or a task, told by its words alone: no model decides on consent."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

Verdict = Literal["yes", "no", "unclear", "change", "other"]
Steering = Literal["cancel", "status", "correct", "add"]
# Chinese and Japanese have no spaces, so there each character is taken for a word.
UNSPACED = "[\u3040-\u30ff\u3400-\u9fff]"


class Cues:
    def __init__(self, lists: Mapping[str, Sequence[str]]) -> None:
        spread = re.compile(f"(?<={UNSPACED})(?={UNSPACED})")
        self._lists = {name: spread.sub(" ", "|".join(patterns)) for name, patterns in lists.items()}

    def verdict_on(self, question: str, answer: str) -> Verdict:
        said = self._after("filler", _plain(answer))
        if self._opens("yes", self._after("please", said)) and self._is_only_assent(said, question):
            return "unclear" if _has_question_mark(answer) else "yes"
        if self._has("change number", said) and not self._asks(answer):
            return "change"
        if not said or self._opens("hesitant", said):
            return "unclear"
        if self._opens("no", self._after("please softener", said)) or self._has("cancel", said):
            return "no"
        return "change" if self._opens("yes", said) else "other"

    def stands_by_yes(self, question: str, afterthought: str) -> bool:
        return self._is_only_assent(_plain(afterthought), question) and not _has_question_mark(afterthought)

    def steering_in(self, text: str) -> Steering | None:
        said = _plain(text)
        if self._has("cancel", said):
            return "correct" if self._has("number instead", said) else "cancel"
        if self._has("status", said):
            return "status"
        if self._asks(text):
            return None
        objects = self._opens("objection", self._after("filler", said)) and not self._has("reassurance", said)
        if self._has("change", said) or (objects and " " in said):
            return "correct"
        return "add" if self._opens("addition", self._after("joiner", said)) else None

    def is_question(self, text: str) -> bool:
        said = self._after("filler aside greeting", _plain(text))
        return "?" in text or "？" in text or self._opens("question", said) or self._has("enquiry", said)

    def asks_for_facts(self, text: str) -> bool:
        """As against "Can I book a table?"."""
        return self.is_question(text) and not self._has("request", _plain(text))

    def is_courtesy(self, text: str) -> bool:
        return not _without(self._pattern("courtesy"), _plain(text))

    def means_all(self, text: str) -> bool:
        return self._has("all", _plain(text))

    def follows_up(self, text: str) -> bool:
        """It makes sense only after the last request: "What about saddles?"."""
        return self._opens("follow_up", _plain(text))

    def _is_only_assent(self, said: str, question: str) -> bool:
        """The question's own words may be repeated, but not its numbers, which could be swapped."""
        unsafe = self._pattern("number no change addition condition")
        own_words = map(re.escape, _without(unsafe, _plain(question)).split())
        return not _without("|".join([self._pattern("yes padding"), *own_words]), said)

    def _asks(self, text: str) -> bool:
        """A question of its own, as against "Can you make it ten?"."""
        said = self._after("objection aside", _plain(text))
        is_question = _has_question_mark(text) and self._opens("question", said)
        return is_question and not self._has("changing_question", said)

    def _pattern(self, names: str) -> str:
        return "|".join(self._lists[name] for name in names.split())

    def _has(self, names: str, said: str) -> bool:
        return bool(re.search(rf"(?<![\w'])({self._pattern(names)})(?![\w'])", said))

    def _opens(self, names: str, said: str) -> bool:
        return bool(re.match(rf"({self._pattern(names)})(?![\w'])", said))

    def _after(self, names: str, said: str) -> str:
        return re.sub(rf"^(({self._pattern(names)}) )+", "", said)


def shared_words(one: str, other: str) -> int:
    telling = {word for word in _plain(one).split() if len(word) > 3 or word.isdigit()}
    return len(telling.intersection(_plain(other).split()))


def _has_question_mark(text: str) -> bool:
    return text.rstrip().endswith(("?", "？"))


def _plain(text: str) -> str:
    spread = re.sub(f"({UNSPACED})", r" \1 ", text.lower().replace("’", "'"))
    return " ".join(re.findall(r"[\w']+", spread))


def _without(pattern: str, said: str) -> str:
    return re.sub(rf"(?<![\w'])({pattern})(?![\w'])", "", said).strip()
