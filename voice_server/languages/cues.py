"""Tells from a language's word lists what a turn means for an open question or a task.

A list approves, declines, cancels or asks for a status report only when it accounts for the whole turn.
Fillers, courtesy, and words that name the task or repeat the question are set aside for that.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

Verdict = Literal["yes", "no", "unclear", "change", "other"]
Steering = Literal["cancel", "unsure", "status", "correct", "add"]
# Chinese and Japanese have no spaces, so there each character is taken for a word.
UNSPACED = "[\u3040-\u30ff\u3400-\u9fff]"

_COURTESY = "greeting filler softener aside please request objection courtesy"
_CLAUSE_BREAK = re.compile(r"[,.;:!?…—，。、；：！？]")
_NO_MATCH = "(?!)"
# These bound the cost of matching, whatever the caller says.
_LONGEST_TURN, _MOST_REQUEST_WORDS, _MOST_NAME_WORDS = 400, 30, 6


class Cues:
    """One language's word lists, and the judgements that they support.

    Private methods take the names of lists as one string, with spaces between them.
    """

    def __init__(self, lists: Mapping[str, Sequence[str]]) -> None:
        spread = re.compile(f"(?<={UNSPACED})(?={UNSPACED})")
        self._lists = {name: spread.sub(" ", "|".join(patterns)) for name, patterns in lists.items()}

    def verdict_on(self, question: str, answer: str) -> Verdict:
        """Judge an answer to a yes-or-no question.

        "change" is a correction or a qualified yes, "unclear" calls for the question again, and "other" is
        about something else.
        """
        said = self._after("filler", _plain(answer))
        if self._opens("yes", self._after("please", said)) and self._is_only_assent(said, question):
            return "unclear" if _has_question_mark(answer) else "yes"
        if self._has("change number", said) and not self._asks(answer):
            return "change"
        if not said or self._opens("hesitant", said):
            return "unclear"
        if self._is_only_refusal(answer, question):
            return "no"
        if self._may_cancel(answer, self._names_in(question)):
            return "unclear"
        if self._opens("no", self._after("please softener", said)):
            return "other" if self.is_question(answer) or self._opens("addition", said) else "unclear"
        return "change" if self._opens("yes", said) else "other"

    def stands_by_yes(self, question: str, afterthought: str) -> bool:
        """Return whether the words that follow a yes leave it as it was."""
        said = _plain(afterthought)
        if self._has("cancel", said) and self.verdict_on(question, afterthought) != "yes":
            return False  # "Cancel it" may take back the yes to "Cancel the booking?", and not repeat it.
        return self._is_only_assent(said, question) and not _has_question_mark(afterthought)

    def repeats(self, question: str, answer: str) -> bool:
        """Return whether an answer has only the question's own words and those of assent."""
        return not _without(f"{self._pattern('yes padding filler')}|{_any_word_of(question)}", _plain(answer))

    def steering_in(self, text: str, request: str = "") -> Steering | None:
        """Return what a turn asks of the task that `request` began, or None if it is about something else.

        "unsure" is a cancellation that comes with words of unknown meaning.
        """
        said = _plain(text)
        # Whoever asks "When is my visit?" and then says "Cancel visit" means the visit, not the look-up.
        names = self._names_in(request, only_as_subject=self.asks_for_facts(request))
        first, *rest = _clauses(text) or [""]
        clauses = [self._after("yes", f"{first} ").strip(), *rest]
        if self._is_only("cancel", "all", clauses, names):
            return "cancel"
        if self._is_only("status", "topic", clauses, names):
            return "status"
        if self._asks(text):
            return None
        objects = self._opens("objection", self._after("filler", said)) and not self._has("reassurance", said)
        if self._has("change", said) or (objects and " " in said):
            return "correct"
        if self._may_cancel(text, names):
            return "correct" if self._has("number instead", said) else "unsure"
        return "add" if self._opens("addition", self._after("joiner", said)) else None

    def is_question(self, text: str) -> bool:
        said = self._after("filler aside greeting", _plain(text))
        return "?" in text or "？" in text or self._opens("question", said) or self._has("enquiry", said)

    def asks_for_facts(self, text: str) -> bool:
        """Return whether a turn is a question, and not a request such as "Can I book a table?"."""
        return self.is_question(text) and not self._has("request", _plain(text))

    def is_courtesy(self, text: str) -> bool:
        """Return whether a turn is nothing but thanks or a goodbye."""
        return not _without(self._pattern("courtesy"), _plain(text))

    def means_all(self, text: str) -> bool:
        """Return whether a cancellation is meant for every task."""
        return self._has("all", _plain(text))

    def follows_up(self, text: str) -> bool:
        """Return whether a turn makes sense only after the last request: "What about saddles?"."""
        return self._opens("follow_up", _plain(text))

    def _is_only_assent(self, said: str, question: str) -> bool:
        """Return whether all is assent. It may repeat the question, but not its numbers, which could swap."""
        unsafe = self._pattern("number no change addition condition")
        own_words = map(re.escape, _without(unsafe, _plain(question)).split())
        return not _without("|".join([self._pattern("yes padding"), *own_words]), said)

    def _is_only_refusal(self, answer: str, question: str) -> bool:
        """Return whether some clause refuses, and each of the others refuses too or is courtesy."""
        names, refused = self._names_in(question), False
        for clause in _clauses(answer):
            if self._has("cancel", clause) and self.repeats(question, clause):
                return False  # "Cancel it", in answer to "Cancel the booking?", could mean either.
            if self._is_only("cancel", "all", [clause], names) or self._is_plain_no(clause, question):
                refused = True
            elif not self._is_only_courtesy(clause):
                return False
        return refused

    def _is_plain_no(self, clause: str, question: str) -> bool:
        harmless = f"{self._pattern(_COURTESY)}|{self._pattern('article')}|{_any_word_of(question)}"
        if not (negation := self._negation_in(clause)):
            return self._has("no", clause) and not _without(harmless, clause)
        # A negation turns assent round, as in "don't do it", and another no too, as in "don't wait".
        negated = clause[negation.end() :]
        if self._has("no", _without(_any_word_of(question), negated)):
            return False
        return not _without(
            f"{self._pattern('yes padding')}|{harmless}", clause[: negation.start()] + negated
        )

    def _negation_in(self, clause: str) -> re.Match[str] | None:
        """Find a no that bears on the words around it ("don't"), unlike an interjection ("wait")."""
        found = re.finditer(_whole_words(self._pattern("no")), clause)
        return next((no for no in found if not re.fullmatch(self._pattern("objection"), no[0])), None)

    def _is_only(self, cue: str, beside: str, clauses: Iterable[str], names: Mapping[str, str]) -> bool:
        """Return whether some clause is `cue` and no more, and each of the others is too or is courtesy.

        A cue's own clause may also hold padding, and what the list `beside` has.
        """
        found = False
        for clause in clauses:
            rest = _without(self._pattern(cue, names), clause)
            if rest != clause and self._is_only_courtesy(rest, self._pattern(f"{beside} padding", names)):
                found = True
            elif not self._is_only_courtesy(clause):
                return False
        return found

    def _is_only_courtesy(self, clause: str, also: str = _NO_MATCH) -> bool:
        return not _without(f"{self._pattern(_COURTESY)}|{also}", clause)

    def _may_cancel(self, text: str, names: Mapping[str, str]) -> bool:
        """Return whether a clause of a statement is a cancellation, or ends in one that is not negated."""
        if self.is_question(text):
            return False
        ending = rf"(?<![\w'])(?=\S+ )({self._pattern('cancel', names)})$"  # of two words: not "bus stop"
        for clause in _clauses(re.sub(_whole_words(self._pattern("joiner number")), ",", text.lower())):
            if self._is_only("cancel", "all", [clause], names):
                return True
            found = re.search(ending, re.sub(rf"( ({self._pattern(_COURTESY)}))$", "", clause))
            if found and not self._has("no", clause[: found.start()]):
                return True
        return False

    def _names_in(self, request: str, *, only_as_subject: bool = False) -> dict[str, str]:
        """Return the patterns that stand for `{subject}` and `{task}` in the lists.

        A subject is any run of the request's words. A task's name leaves out the things that existed before
        it, which a definite article shows: "cancel my order" is a new request, even while "refund my order"
        is at work. So is the repetition of a request that itself cancels something.
        """
        said, article = " ".join(_plain(request).split()[:_MOST_REQUEST_WORDS]), self._pattern("article")
        own = _without(rf"({article})( [\w']+){{1,2}}", said)
        if only_as_subject or self._has("cancel", said):
            own = ""

        def name(words: str) -> str:
            word = _any_word_of(_without(article, words))
            return f"((({article}|{word}) ){{0,{_MOST_NAME_WORDS}}}({word}))"

        return {"subject": name(said), "task": name(own)}

    def _asks(self, text: str) -> bool:
        """Return whether a turn is a question of its own, and not a change such as "Can you make it ten?"."""
        said = self._after("objection aside", _plain(text))
        is_question = _has_question_mark(text) and self._opens("question", said)
        return is_question and not self._has("changing_question", said)

    def _pattern(self, lists: str, names: Mapping[str, str] | None = None) -> str:
        pattern = "|".join(self._lists[each] for each in lists.split())
        return re.sub(r"\{(subject|task)\}", lambda slot: names[slot[1]] if names else _NO_MATCH, pattern)

    def _has(self, lists: str, said: str) -> bool:
        return bool(re.search(_whole_words(self._pattern(lists)), said))

    def _opens(self, lists: str, said: str) -> bool:
        return bool(re.match(_whole_words(self._pattern(lists)), said))

    def _after(self, lists: str, said: str) -> str:
        return re.sub(rf"^(({self._pattern(lists)}) )+", "", said)


def shared_words(one: str, other: str) -> int:
    """Count the numbers and the words of over three letters that two texts have in common."""
    telling = {word for word in _plain(one).split() if len(word) > 3 or word.isdigit()}
    return len(telling.intersection(_plain(other).split()))


def _has_question_mark(text: str) -> bool:
    return text.rstrip().endswith(("?", "？"))


def _plain(text: str) -> str:
    """Return the words in lower case, with single spaces and no punctuation."""
    spread = re.sub(f"({UNSPACED})", r" \1 ", text.lower().replace("’", "'"))
    return " ".join(re.findall(r"[\w']+", spread))


def _clauses(text: str) -> list[str]:
    """Return the plain words of each clause, or nothing for a turn too long to be a mere cue."""
    parts = _CLAUSE_BREAK.split(text) if len(text) <= _LONGEST_TURN else []
    return [clause for part in parts if (clause := _plain(part))]


def _any_word_of(text: str) -> str:
    return "|".join(map(re.escape, dict.fromkeys(_plain(text).split()))) or _NO_MATCH


def _whole_words(pattern: str) -> str:
    return rf"(?<![\w'])({pattern})(?![\w'])"


def _without(pattern: str, said: str) -> str:
    return re.sub(_whole_words(pattern), "", said).strip()
