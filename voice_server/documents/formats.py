"""Reads a document's text, page by page. Blank lines separate paragraphs, and headings start with #."""

import io
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from w3lib.encoding import html_to_unicode

from voice_server.documents.readable import readable
from voice_server.errors import VoiceServerError
from voice_server.text_encodings import decode

MAX_BYTES = 50_000_000
MAX_UNPACKED_BYTES = 500_000_000


def pages_of(path: Path) -> list[str]:
    """Return the text of each page. Raise an error that says why if the file cannot be read."""
    if not (read := READERS.get(path.suffix.lower())):
        raise VoiceServerError("it is not text, Markdown, HTML, PDF or Word (.docx)")
    if not path.is_file():
        raise VoiceServerError("it is not an ordinary file")
    if path.stat().st_size > MAX_BYTES:
        raise VoiceServerError(f"it is larger than {MAX_BYTES // 10**6} MB")
    pages = [unicodedata.normalize("NFC", page.replace("\0", "")) for page in read(path.read_bytes())]
    if not any(map(str.strip, pages)):
        raise VoiceServerError("it has no text; a scan needs OCR first")
    return pages


def _text(data: bytes) -> Iterator[str]:
    if not (found := decode(data)):
        raise VoiceServerError("it is a binary file, or text that must be saved as UTF-8")
    yield found.text


def _html(data: bytes) -> Iterator[str]:
    _, html = html_to_unicode(None, data)
    yield readable(html).replace("\n", "\n\n")


def _pdf(data: bytes) -> Iterator[str]:
    from pypdf import PdfReader

    reader = PdfReader(io.BytesIO(data))
    if reader.is_encrypted and not reader.decrypt(""):
        raise VoiceServerError("it needs a password")
    for page in reader.pages:
        yield unicodedata.normalize("NFKC", page.extract_text())  # opens ligatures


def _word(data: bytes) -> Iterator[str]:
    import docx
    from docx.table import Table

    if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_UNPACKED_BYTES:
        raise VoiceServerError(f"it unpacks to more than {MAX_UNPACKED_BYTES // 10**6} MB")
    blocks = []
    for block in docx.Document(io.BytesIO(data)).iter_inner_content():
        if isinstance(block, Table):
            blocks.append(
                "\n".join(f"| {' | '.join(cell.text for cell in row.cells)} |" for row in block.rows)
            )
        else:
            is_heading = ((block.style and block.style.name) or "").startswith(("Heading", "Title"))
            blocks.append("# " * is_heading + block.text)
    yield "\n\n".join(blocks)


READERS: dict[str, Callable[[bytes], Iterator[str]]] = {
    **dict.fromkeys([".txt", ".text", ".md", ".markdown"], _text),
    **dict.fromkeys([".html", ".htm"], _html),
    ".pdf": _pdf,
    ".docx": _word,
}
