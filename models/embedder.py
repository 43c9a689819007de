"""Sentence embeddings on ONNX Runtime, and how near a turn is to each tool."""

import asyncio
import re
import shutil
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voice_server.engines import protocols
from voice_server.engines.protocols import ToolSpec
from voice_server.engines.scheduler import Scheduler
from voice_server.settings import Settings

from .onnx_session import open_session
from .store import CachedModel, Source

FILE = "onnx/model_quantized.onnx"
LONGEST_TOKENS = 128
MOST_CHOICES = 30


class Embedder(protocols.Embedder):
    """A sentence embedder with a cache. Its methods block, for a few milliseconds for each new text."""

    def __init__(self, settings: Settings, scheduler: Scheduler | None = None) -> None:
        name = settings.router_model
        licence = "Apache-2.0" if name.endswith("all-MiniLM-L6-v2") else CachedModel.licence
        self.model = CachedModel(name, name, settings.cache_dir, _build, licence, FILE, "check router_model")
        self._vector = lru_cache(2048)(self._embed)

    def files(self) -> Sequence[protocols.ModelFiles]:
        return [self.model]

    async def start(self) -> None:
        await asyncio.to_thread(self.load)

    def load(self) -> None:
        from tokenizers import Tokenizer

        self._session: Any = open_session(self.model.path / "model.onnx", threads=1)
        self._tokenizer = Tokenizer.from_file(str(self.model.path / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(LONGEST_TOKENS)

    def vector(self, text: str) -> NDArray[np.float32]:
        return self._vector(text)

    def fit(self, text: str, tool: ToolSpec) -> float:
        """Return how similar a text is to a tool's description, its name or one of its enum values."""
        name = re.sub(r"[_-]+|(?<=[a-z])(?=[A-Z])", " ", tool.name).lower()
        properties = [
            each for each in tool.parameters.get("properties", {}).values() if isinstance(each, dict)
        ]
        choices = [choice for each in properties for choice in each.get("enum", [])][:MOST_CHOICES]
        return self.nearest(
            text, [f"{name}: {tool.description}", name, *(f"{name}: {each}" for each in choices)]
        )

    def _embed(self, text: str) -> NDArray[np.float32]:
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        inputs = {each.name: given[each.name] for each in self._session.get_inputs()}
        mean = self._session.run(None, inputs)[0][0].mean(axis=0)
        return np.asarray(mean / np.linalg.norm(mean), np.float32)


def _build(source: Source, folder: Path) -> None:
    shutil.copyfile(source.file("tokenizer.json"), folder / "tokenizer.json")
    shutil.copyfile(source.file(FILE), folder / "model.onnx")
