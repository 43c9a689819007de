"""Expands abbreviations, and decides whether a full stop ends the sentence."""

import re
from enum import Enum, auto

from voice_server.speaking.speech_text.dates import MONTH, WEEKDAYS
from voice_server.speaking.speech_text.tokens import CLOSERS, OPENERS, STOPS, ends_with

_TITLES = {
    "Mr": "Mister", "Mrs": "Missus", "Ms": "Miz", "Dr": "Doctor", "Prof": "Professor", "St": "Saint",
    "Mt": "Mount", "Rev": "Reverend", "Gen": "General", "Capt": "Captain", "Sgt": "Sergeant",
    "Lt": "Lieutenant", "Col": "Colonel", "Gov": "Governor", "Sen": "Senator", "Rep": "Representative",
}  # fmt: skip
_LEADING = {
    "e.g": "for example", "i.e": "that is", "vs": "versus", "approx": "approximately", "cf": "compare",
    "ext": "extension", "tel": "telephone", "vol": "volume",
}  # fmt: skip
_TRAILING = {
    "etc": "et cetera", "Inc": "Incorporated", "Ltd": "Limited", "Corp": "Corporation", "Co": "Company",
    "Jr": "Junior", "Sr": "Senior", "Ave": "Avenue", "Rd": "Road", "Blvd": "Boulevard", "Apt": "Apartment",
    "Dept": "Department", "dept": "department", "Ph.D": "P H D",
}  # fmt: skip
_STREETS = {"St": "Street", "Dr": "Drive"}
_FOREIGN_LEADING = {"Sr", "Sra", "Srta", "Dra", "Mme", "Mlle", "Hr", "Fr", "Nr", "Sig", "bzw", "ca", "z.B"}
_DOTTED_ORDINAL_LANGUAGES = {
    "cs",
    "da",
    "de",
    "et",
    "fi",
    "hr",
    "hu",
    "is",
    "nb",
    "no",
    "pl",
    "sk",
    "sl",
    "tr",
}
_AFTER_STREET_NAME = {
    "St": re.compile(r"(?:\S [A-Z]\w+|\d(?:st|nd|rd|th))$"),
    "Dr": re.compile(r"\b\d+(?: [A-Z][a-z]+)+$"),
}
_ABBREVIATION = re.compile(r"(?<![\w.])([A-Za-z]+(?:\.[A-Za-z])?)(\.|(?![\w'’-]))")
_INITIALS = re.compile(r"[A-HJ-Z]|(?:[A-Za-z]\.)+[A-Za-z]")
_SHORT_FORM = re.compile(rf"(?=.{{3,4}}$)(?!May|June|July)(?:{MONTH})|\d*[ap]\.m|oz|lbs?|ft|min|hrs?")
_CONTINUES_TIME = re.compile(rf"(?:{WEEKDAYS}|{MONTH}|[A-Z]{{2,4}}|Eastern|Central|Mountain|Pacific)\b")
_SENTENCE_OPENER = re.compile(
    r"(?:The|This|That|These|Those|There|Then|It|Its|I|We|You|Your|He|She|They|An?|But|And|So|If|In|Is|Are"
    r"|Do|Can|Would|What|When|How|However|Please|Let|Next)\b(?!\.)"
)


class Ending(Enum):
    """What the end of a word means for its sentence."""

    OPEN = auto()  # the sentence goes on
    FINAL = auto()
    TITLE = auto()  # "Dr.", "e.g.": belongs with the next word
    INITIAL = auto()  # "J.", "U.S.": usually followed by more of a name
    UNSURE = auto()  # "etc.", "p.m.", "...": final if a capital follows


def ending_of(text: str, before: str, language: str) -> Ending:
    """Classify the end of a word, given the few words `before` it in its sentence."""
    if not ends_with(text, STOPS):
        return Ending.OPEN
    if text.endswith(("..", "…")):
        return Ending.UNSURE
    if not text.endswith("."):
        return Ending.FINAL
    stem = text[:-1].rpartition(" ")[2].lstrip(OPENERS)
    if _is_street(stem, before):
        return Ending.UNSURE
    if stem in _TITLES or stem.lower() in _LEADING or (language != "en" and stem in _FOREIGN_LEADING):
        return Ending.TITLE
    if stem in _TRAILING or _SHORT_FORM.fullmatch(stem) or (stem == "No" and before):
        return Ending.UNSURE
    is_ordinal = language in _DOTTED_ORDINAL_LANGUAGES and stem.isdigit() and len(stem) <= 2
    return Ending.INITIAL if is_ordinal or _INITIALS.fullmatch(stem) else Ending.FINAL


def starts_new_sentence(text: str, previous: Ending) -> bool:
    """Return whether `text` shows that the doubtful full stop before it ended a sentence."""
    word = text.lstrip(OPENERS)
    if previous is Ending.UNSURE:
        return word[:1].isupper() and not _CONTINUES_TIME.match(word)
    return previous is Ending.INITIAL and bool(_SENTENCE_OPENER.match(word))


def say_abbreviations(text: str, before: str) -> str:
    def expand(match: re.Match[str]) -> str:
        stem, dot = match.groups()
        if not dot and stem not in ("Mr", "Mrs", "Ms", "Dr", "St", "vs", "etc", "Ltd", "Inc"):
            return stem
        full = _TITLES.get(stem) or _LEADING.get(stem.lower()) or _TRAILING.get(stem)
        if not full:
            return match[0]
        ends_aside = text[match.end() :].startswith(tuple(CLOSERS))
        return (_STREETS[stem] if _is_street(stem, before) else full) + (dot if ends_aside else "")

    return _ABBREVIATION.sub(expand, text)


def _is_street(stem: str, before: str) -> bool:
    return stem in _STREETS and bool(_AFTER_STREET_NAME[stem].search(before))
