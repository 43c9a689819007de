"""Downloads, converts and caches models. A cached model is either whole or absent."""

import json
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

from voice_server.errors import EngineError

from . import hub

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

    def check(self, name: str) -> None:
        """Raise unless it has this file, without downloading that."""
        if (folder := Path(self.name).expanduser()).is_dir():
            (folder / name).stat()
        else:
            hub.ask_for(self.name, name)

    def json(self, name: str) -> dict[str, Any]:
        return dict(json.loads(self.file(name).read_bytes()))


@dataclass(frozen=True)
class CachedModel:
    """A model in the cache, which `build` makes from its source once.

    Args:
        sample: A file that the source must have. It is asked for first, so that a mistake shows at once.
        mend: What a user does about a wrong name, as a clause that names the setting.
    """

    name: str
    source: str
    cache: Path
    build: Callable[[Source, Path], None]
    licence: str = "see its source"
    sample: str | None = None
    mend: str = "check its name"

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

    def check(self) -> None:
        """Raise `EngineError` if it is plain that `fetch` will fail."""
        if self.sample and not self.is_ready():
            with self._explaining():
                Source(self.source, self.cache).check(self.sample)

    def fetch(self) -> Path:
        if self.is_ready():
            return self.path
        self.check()
        with self._explaining():
            self.cache.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{self.path}.lock"):
                if not self.is_ready():
                    self._make()
        return self.path

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise EngineError(hub.explained(error, self.name, self.mend)) from error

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
    """A model that is already on disk, and is used in place."""

    name: str
    path: Path
    licence: str = "see its source"
    mend: str = CachedModel.mend

    def is_ready(self) -> bool:
        return self.path.exists()

    def check(self) -> None:
        if not self.is_ready():
            raise EngineError(f"There is no model at {self.path}: {self.mend}.")

    def fetch(self) -> Path:
        self.check()
        return self.path


def converting(steps: Iterable[T], what: str) -> Iterable[T]:
    """Iterate over a conversion's steps, with a progress bar."""
    return track(list(steps), f"Converting {what}", console=Console(stderr=True))


class Checkpoint:
    """A Transformers checkpoint's safetensors, read with numpy so that no conversion needs torch."""

    def __init__(self, source: Source) -> None:
        import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
        from safetensors import safe_open

        shards = [
            name for name in source.names() if name.startswith("model") and name.endswith(".safetensors")
        ]
        if not shards:
            raise ValueError("it has no model.safetensors")
        files: list[Any] = [safe_open(source.file(name), "numpy") for name in shards]
        self._file_of = {name: file for file in files for name in file.keys()}  # noqa: SIM118

    def names(self) -> list[str]:
        return list(self._file_of)

    def __contains__(self, name: str) -> bool:
        return name in self._file_of

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        return np.asarray(self._file_of[name].get_tensor(name), np.float32)
