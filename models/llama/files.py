"""Finds a llama.cpp model's file, which may have to be downloaded or converted.

Run as a program, it fetches a model at low priority. In the server's own process, converting one would hold
up audio.
"""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

from voice_server.engines.protocols import ModelFiles
from voice_server.errors import EngineError
from voice_server.settings import Settings

from ..store import CachedModel, LocalModel, Source
from .convert import FILE, convert


def advice_on(role: str, settings: Settings) -> str:
    """Return what to do about a wrong name for the model of "llm" or "reasoner"."""
    model, url = settings.written_as(f"{role}_model"), settings.written_as(f"{role}_url")
    return f"check {model} or, if it is an endpoint's model, set {url} to that endpoint"


def files_of(name: str, cache: Path, mend: str = CachedModel.mend) -> ModelFiles:
    """Return the files for a checkpoint's name, a local `.gguf` file, or `OWNER/REPOSITORY/FILE.gguf`."""
    if not name.lower().endswith(".gguf"):
        licence = "Apache-2.0" if name.startswith("HuggingFaceTB/SmolLM") else CachedModel.licence
        if "/" not in name and not Path(name).exists():  # such as Ollama's names, which the hub cannot have
            raise EngineError(f"The model {name} is no folder, .gguf file or OWNER/REPOSITORY: {mend}.")
        return CachedModel(name, name, cache, convert, licence, "config.json", mend)
    path, parts = Path(name).expanduser(), name.split("/", 2)
    if path.exists() or len(parts) < 3 or name.startswith(("/", ".", "~")):
        return LocalModel(name, path, mend=mend)
    return CachedModel(name, "/".join(parts[:2]), cache, partial(_copy, parts[2]), sample=parts[2], mend=mend)


def _copy(name: str, source: Source, folder: Path) -> None:
    shutil.move(source.file(name), folder / FILE)


if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(19)
    try:
        files_of(sys.argv[1], Path(sys.argv[2]), sys.argv[3]).fetch()
    except EngineError as error:
        print(error)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(1)
