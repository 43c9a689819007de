"""What a turn says about a question or a task, told by its words alone: no model decides on consent."""

import re
import tomllib
from pathlib import Path
from typing import Literal

Verdict = Literal["yes", "no", "unclear", "change", "other"]
Steering = Literal["cancel", "status", "correct", "add"]

_LISTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
CUE = {name: "|".join(patterns) for name, patterns in _LISTS.items()}


def verdict_on(question: str, answer: str) -> Verdict:
    said = _after(CUE["filler"], _plain(answer))
    if _opens(CUE["yes"], _after("please", said)) and _is_only_assent(said, question):
        return "unclear" if answer.rstrip().endswith("?") else "yes"
    if _has(f"{CUE['change']}|{CUE['number']}", said) and not _asks(answer):
        return "change"
    if not said or _opens(CUE["hesitant"], said):
        return "unclear"
    if _opens(CUE["no"], _after("please|actually|sorry", said)) or _has(CUE["cancel"], said):
        return "no"
    return "change" if _opens(CUE["yes"], said) else "other"


def steering_in(text: str) -> Steering | None:
    said = _plain(text)
    if _has(CUE["cancel"], said):
        return "correct" if _has(f"{CUE['number']}|instead", said) else "cancel"
    if _has(CUE["status"], said):
        return "status"
    if _asks(text):
        return None
    objects = _opens(CUE["objection"], _after(CUE["filler"], said)) and not _has(CUE["reassurance"], said)
    if _has(CUE["change"], said) or (objects and " " in said):
        return "correct"
    return "add" if _opens(CUE["addition"], _after("oh|and", said)) else None


def is_question(text: str) -> bool:
    said = _after(f"{CUE['filler']}|{CUE['aside']}|hi|hello|okay|so", _plain(text))
    return "?" in text or "？" in text or _opens(CUE["question"], said) or _has(CUE["enquiry"], said)


def asks_for_facts(text: str) -> bool:
    """As against "Can I book a table?"."""
    return is_question(text) and not _has(CUE["request"], _plain(text))


def is_courtesy(text: str) -> bool:
    return not _without(CUE["courtesy"], _plain(text))


def means_all(text: str) -> bool:
    return _has(CUE["all"], _plain(text))


def follows_up(text: str) -> bool:
    """It makes sense only after the last request: "What about saddles?"."""
    return _opens(CUE["follow_up"], _plain(text))


def shared_words(one: str, other: str) -> int:
    telling = {word for word in _plain(one).split() if len(word) > 3 or word.isdigit()}
    return len(telling.intersection(_plain(other).split()))


def _is_only_assent(said: str, question: str) -> bool:
    """The question's own words may be repeated, but not its numbers, which could be swapped."""
    unsafe = f"{CUE['number']}|{CUE['no']}|{CUE['change']}|{CUE['addition']}|one|if|unless|after|later"
    own_words = map(re.escape, _without(unsafe, _plain(question)).split())
    return not _without("|".join([CUE["yes"], CUE["padding"], *own_words]), said)


def _asks(text: str) -> bool:
    """A question of its own, as against "Can you make it ten?"."""
    said = _after(f"{CUE['objection']}|{CUE['aside']}", _plain(text))
    is_question = text.rstrip().endswith("?") and _opens(CUE["question"], said)
    return is_question and not _has(CUE["changing_question"], said)


def _plain(text: str) -> str:
    return " ".join(re.findall(r"[\w']+", text.lower().replace("’", "'")))


def _has(pattern: str, said: str) -> bool:
    return bool(re.search(rf"(?<![\w'])({pattern})(?![\w'])", said))


def _opens(pattern: str, said: str) -> bool:
    return bool(re.match(rf"({pattern})(?![\w'])", said))


def _after(pattern: str, said: str) -> str:
    return re.sub(rf"^(({pattern}) )+", "", said)


def _without(pattern: str, said: str) -> str:
    return re.sub(rf"(?<![\w'])({pattern})(?![\w'])", "", said).strip()
