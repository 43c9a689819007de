"""The model cache: a model is either whole, or not there."""

import json
import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from rich.console import Console
from rich.progress import track

from voice_server.errors import EngineError

T = TypeVar("T")
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Source:
    """Where a model's published files are: a folder, or a repository on huggingface.co."""

    name: str
    downloads: Path

    def names(self) -> list[str]:
        if (folder := Path(self.name).expanduser()).is_dir():
            return [path.name for path in folder.iterdir()]
        from huggingface_hub import list_repo_files

        return list(list_repo_files(self.name))

    def file(self, name: str) -> Path:
        if (folder := Path(self.name).expanduser()).is_dir():
            return folder / name
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(self.name, name, local_dir=self.downloads))

    def json(self, name: str) -> dict[str, Any]:
        return dict(json.loads(self.file(name).read_bytes()))


@dataclass(frozen=True)
class CachedModel:
    """A model that `build` makes from its source, once."""

    name: str
    source: str
    cache: Path
    build: Callable[[Source, Path], None]
    licence: str = "see its source"

    @property
    def path(self) -> Path:
        local = Path(self.name).expanduser()
        # A local model's place and age are in the key, so that an edited one is built again.
        key = f"{local.resolve()}-{int(local.stat().st_mtime)}" if local.exists() else self.name
        return self.cache / re.sub(r"[^\w.-]+", "--", key).strip("-.")[-200:]

    def is_ready(self) -> bool:
        try:
            sizes = json.loads((self.path / MANIFEST).read_bytes())
            return all((self.path / name).stat().st_size == size for name, size in sizes.items())
        except (OSError, ValueError):
            return False

    def fetch(self) -> Path:
        if self.is_ready():
            return self.path
        try:
            self.cache.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{self.path}.lock"):
                if not self.is_ready():
                    self._make()
        except Exception as error:
            raise EngineError(f"Could not fetch the model {self.name}: {error}") from error
        return self.path

    def _make(self) -> None:
        downloads, unfinished = Path(f"{self.path}.downloads"), Path(f"{self.path}.unfinished")
        for stale in (unfinished, self.path):
            shutil.rmtree(stale, ignore_errors=True)
        unfinished.mkdir()
        Console(stderr=True).print(f"Fetching {self.name}; this happens once.", markup=False, highlight=False)
        try:
            self.build(Source(self.source, downloads), unfinished)
        except Exception:
            shutil.rmtree(downloads, ignore_errors=True)  # one of them may be what is broken
            raise
        sizes = {path.name: path.stat().st_size for path in unfinished.iterdir()}
        (unfinished / MANIFEST).write_text(json.dumps(sizes))
        unfinished.rename(self.path)
        shutil.rmtree(downloads, ignore_errors=True)


@dataclass(frozen=True)
class LocalModel:
    """A model that is used where it lies."""

    name: str
    path: Path
    licence: str = "see its source"

    def is_ready(self) -> bool:
        return self.path.exists()

    def fetch(self) -> Path:
        if not self.is_ready():
            raise EngineError(f"There is no model at {self.path}.")
        return self.path


def converting(steps: Iterable[T], what: str) -> Iterable[T]:
    """The same steps, with a progress bar."""
    return track(list(steps), f"Converting {what}", console=Console(stderr=True))
