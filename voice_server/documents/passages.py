"""Cuts a page into passages that are short enough to be an answer, each with the heading above it."""

import re
from collections.abc import Iterator

MOST_WORDS = 50
HEADING_WORDS = 12
MARKED_HEADING = re.compile(r"#{1,6}\s+(.*?)[\s#]*")
ITEM = re.compile(r"(?:[-*+•]|\d{1,2}[.)])\s+(.*)|\|(.*)\|")
RULE = re.compile(r"[-=|:*_ ]{3,}")
SENTENCE_END = re.compile(
    r"(?<!\bDr\.)(?<!\bMr\.)(?<!\bMs\.)(?<!\bMrs\.)(?<!\bSt\.)(?<=[.?!])\s+(?=[^a-z])|(?<=[。？！])"
)


def passages_of(page: str, heading: str) -> Iterator[tuple[str, str]]:
    """Yield each passage of a page as (heading, text). `heading` is used until the page has its own."""
    lines = [" ".join(line.split()) for line in page.splitlines() if not RULE.fullmatch(line.strip())]
    paragraph: list[str] = []
    for place, line in enumerate([*lines, ""]):
        found = _heading_in(line, paragraph, lines[place + 1 : place + 4])
        if found or not line:
            yield from ((heading, text) for text in _packed(" ".join(paragraph)))
            heading, paragraph = found or heading, []
        elif item := ITEM.fullmatch(line):
            text = (item[1] or ", ".join(filter(None, map(str.strip, (item[2] or "").split("|"))))).strip()
            paragraph.append(text if text.endswith((".", "?", "!", ",")) else f"{text}.")
        else:
            paragraph.append(line)


def sentences_of(text: str) -> list[str]:
    return [*filter(None, SENTENCE_END.split(text))]


def _heading_in(line: str, before: list[str], after: list[str]) -> str | None:
    """Return the heading that a line holds, if any.

    A heading without # is a short line or a question between two whole sentences.
    """
    following = next(filter(None, after), "")
    if marked := MARKED_HEADING.fullmatch(line):
        return marked[1]
    apart = not before or before[-1].endswith((".", "!"))
    leads = following[:1].isupper() and not _is_title(following)
    return line if apart and leads and _is_title(line) else None


def _is_title(line: str) -> bool:
    short = len(line.split()) <= (HEADING_WORDS if line.endswith("?") else HEADING_WORDS // 2)
    return short and line[:1].isupper() and not line.endswith((".", "!", ",", ":")) and ": " not in line


def _packed(paragraph: str) -> Iterator[str]:
    """Group a paragraph's sentences into passages of about `MOST_WORDS` words."""
    words: list[str] = []
    for sentence in map(str.split, sentences_of(paragraph)):
        if words and len(words) + len(sentence) > MOST_WORDS:
            yield " ".join(words)
            words = []
        words += sentence
        while len(words) > 2 * MOST_WORDS:
            yield " ".join(words[:MOST_WORDS])
            del words[:MOST_WORDS]
    if words:
        yield " ".join(words)
