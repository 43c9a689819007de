"""Keeps an application's project id in a file beside its code, so that the two move together."""

import hashlib
import json
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from voice_server.errors import VoiceServerError

ID_FILE = ".voice-server-project"


@dataclass(frozen=True)
class Source:
    """Where an application's code is."""

    file: Path  # the agent file, or the module that calls `mount`
    mount: str = ""  # the application's title and the prefix

    @property
    def id_file(self) -> Path:
        return self.file.with_name(ID_FILE)

    def digest(self) -> str:
        """Return a hash of the code, which identifies a file that has moved without its folder."""
        with suppress(OSError):
            return hashlib.sha256(self.file.read_bytes()).hexdigest()
        return ""

    def recorded_id(self) -> str | None:
        return ids_in(self.file.parent).get(self._entry)

    def record_id(self, project: str) -> bool:
        """Write the id to the id file. Return False if the folder is read-only, as in many containers."""
        ids = ids_in(self.file.parent)
        if ids.get(self._entry) != project:
            draft = self.id_file.with_name(f"{ID_FILE}.{secrets.token_hex(4)}")
            try:
                draft.write_text(json.dumps(ids | {self._entry: project}, indent=1) + "\n")
                draft.replace(self.id_file)
            except OSError:
                with suppress(OSError):
                    draft.unlink()
                return False
        return True

    @property
    def _entry(self) -> str:
        return f"{self.file.name}: {self.mount}" if self.mount else self.file.name


def ids_in(folder: Path) -> dict[str, str]:
    """Return the project ids in a folder's id file, by application."""
    path = folder / ID_FILE
    try:
        ids = json.loads(path.read_bytes())
        if not isinstance(ids, dict) or not all(each and isinstance(each, str) for each in ids.values()):
            raise ValueError("it must map each file's name to an id")
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError) as error:
        raise VoiceServerError(
            f"Cannot read {path}: {error}. Mend it, or set project; `voice-server projects` lists the ids."
        ) from None
    return {name.strip(): each.strip() for name, each in ids.items()}
