"""Reads a Transformers checkpoint's safetensors with numpy, so that no conversion needs torch."""

from typing import Any

import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from .store import Source


class Checkpoint:
    def __init__(self, source: Source) -> None:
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
