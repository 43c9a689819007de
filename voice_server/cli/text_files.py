"""Text files as people save them."""

import codecs
import re
from pathlib import Path

from voice_server.errors import VoiceServerError


def read_text(path: Path, max_bytes: int, errors: str = "strict") -> str:
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
        if len(content) > max_bytes:
            raise VoiceServerError(f"{path} is larger than {max_bytes} bytes.")
        wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell writes
        return re.sub(r"\r\n?", "\n", content.decode("utf-16" if wide else "utf-8-sig", errors))
    except OSError as error:
        raise VoiceServerError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise VoiceServerError(f"{path} is not UTF-8 text.") from None
