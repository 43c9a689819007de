"""Reads the text files that a command is given."""

import re
from pathlib import Path

from voice_server.errors import VoiceServerError
from voice_server.text_encodings import decode


def read_text(path: Path, max_bytes: int, errors: str = "strict") -> str:
    """Return a file's text, with every line ending as a newline.

    A file that is not text is refused. With `errors="replace"` it is read as damaged UTF-8 instead, so that
    the whole lines of a journal survive a crash.
    """
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise VoiceServerError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > max_bytes:
        raise VoiceServerError(f"{path} is larger than {max_bytes} bytes.")
    if not (decoded := decode(content)) and errors == "strict":
        raise VoiceServerError(f"{path} is not UTF-8 text.")
    return re.sub(r"\r\n?", "\n", decoded.text if decoded else content.decode(errors=errors))
