"""Extracts the text that a person would read from a web page's HTML."""

import re
from contextlib import suppress
from html.parser import HTMLParser

UNSEEN = {"script", "style", "noscript", "template", "svg", "nav", "iframe"}
BLOCK = re.compile(
    "h[1-6rt]|[oud]l|[bt]r|d[dt]|p|li|div|pre|title|table|form|main|aside|header|footer|option"
    "|section|article|blockquote|figcaption|caption|summary"
)
LONGEST_TAG = 500_000
PIECE = 32_000


def readable(html: str) -> str:
    """Return a page's visible text, a block to a line, without scripts, styles or navigation."""
    parser = _Text()
    html += "<p>"  # flushes the last text: `close` takes quadratic time on unclosed tags
    with suppress(AssertionError):  # how the parser rejects a broken declaration
        for start in range(0, len(html), PIECE):
            parser.feed(html[start : start + PIECE])
            if len(parser.rawdata) > LONGEST_TAG and not parser.unseen:
                break
    lines = (" ".join(line.split()) for line in "".join(parser.parts).split("\n"))
    return "\n".join(filter(None, lines))


class _Text(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self.unseen: list[str] = []
        self._preformatted = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in UNSEEN:
            self.unseen.append(tag)
        self._preformatted |= tag == "pre"
        self._separate(tag)

    def handle_endtag(self, tag: str) -> None:
        if self.unseen[-1:] == [tag]:
            self.unseen.pop()
        self._preformatted &= tag != "pre"
        self._separate(tag)

    def handle_data(self, data: str) -> None:
        if not self.unseen:
            self.parts.append(data if self._preformatted else data.replace("\n", " "))

    def _separate(self, tag: str) -> None:
        if BLOCK.fullmatch(tag):
            self.parts.append("\n")
        elif tag in ("td", "th"):
            self.parts.append(" ")
