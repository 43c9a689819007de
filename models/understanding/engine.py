"""Runs the understanding model on ONNX Runtime."""

import asyncio
import hashlib
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voice_server.engines.protocols import ModelFiles, Understanding
from voice_server.engines.scheduler import Scheduler
from voice_server.settings import Settings
from voice_server.understanding import queries
from voice_server.understanding.queries import LABELS, TAGS, Query, Reading, Span

from ..embedder import Embedder
from ..onnx_session import open_session
from ..store import CachedModel, Source
from . import layout

LICENCE = "Apache-2.0; the adapters are CC BY-SA 4.0"
REMEMBERED = 512  # readings, so that a turn costs nothing if it was read as a guess
LONGEST_CHARACTERS = 16 * layout.LONGEST  # more than can be read, and soon tokenised


class OnnxUnderstanding(Understanding):
    """The shipped adapters, merged into their base when that is first fetched."""

    languages = ("en",)

    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        version = hashlib.sha256(layout.ADAPTERS.read_bytes()).hexdigest()[:8]
        self._model = CachedModel(
            f"understanding-{version}",
            layout.BASE,
            settings.cache_dir,
            _build,
            LICENCE,
            "config.json",
            "set understanding to none",
        )
        self._embedder, self._lane, self._threads = Embedder(settings), scheduler.routing, scheduler.threads
        self._reading = lru_cache(REMEMBERED)(self._run)

    def files(self) -> Sequence[ModelFiles]:
        return [self._model, self._embedder.model]

    async def start(self) -> None:
        await asyncio.to_thread(self._load)

    async def read(self, query: Query) -> Reading:
        return await self._lane.run(partial(self._reading, query))

    async def shortlist(self, text: str, candidates: Sequence[str], most: int) -> list[int]:
        def nearest() -> list[int]:
            likeness = [self._embedder.nearest(text, [each]) for each in candidates]
            return sorted(range(len(candidates)), key=likeness.__getitem__, reverse=True)[:most]

        return await self._lane.run(nearest)

    def _load(self) -> None:
        self._session: Any = open_session(self._model.path / "model.onnx", min(self._threads, 2))
        self._tokenizer = layout.open_tokenizer(self._model.path / "tokenizer.json")
        self._embedder.load()
        self._run(queries.act("Hello."))

    def _run(self, query: Query) -> Reading:
        is_short = len(query.text) <= LONGEST_CHARACTERS
        query = Query(query.kind, query.text[:LONGEST_CHARACTERS], query.context[:LONGEST_CHARACTERS])
        encoding = layout.encoded(self._tokenizer, query)
        places = np.arange(length := len(encoding.ids), dtype=np.int64)
        given = {
            "tokens": np.array(encoding.ids, np.int64),
            "distances": np.tile(places[:, None] - places + length - 1, (layout.HEADS, 1, 1)),
            "nearest": np.array([layout.LONGEST - length], np.int64),
            "farthest": np.array([layout.LONGEST + length - 1], np.int64),
        }
        labels, tags = self._session.run(None, given)
        chances = _softmax(labels[0, [kind == query.kind for kind, _ in layout.OUTPUTS]])
        spans = _spans(layout.tagged_tokens(query, encoding), _softmax(tags))
        return Reading(
            dict(zip(LABELS[query.kind], chances.tolist(), strict=True)),
            spans,
            is_short and length < layout.LONGEST,
        )


def _build(source: Source, folder: Path) -> None:
    from .convert import build  # onnx is slow to import, and is needed only once

    build(source, folder)


def _softmax(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def _spans(tokens: Sequence[tuple[int, int, int]], chances: NDArray[np.float32]) -> list[Span]:
    """Join the tagged tokens. A span's chance is that of its surest token."""
    spans: list[Span] = []
    is_open = False
    for index, start, end in tokens:
        chance, tag = 1 - float(chances[index, 0]), TAGS[1 + int(chances[index, 1:].argmax())]
        if chance >= 0.5 and is_open and (tag != "begin" or start <= spans[-1].end):
            last = spans[-1]
            spans[-1] = Span(last.start, end, max(chance, last.chance), last.is_name)
        elif chance >= 0.5:
            spans.append(Span(start, end, chance, tag == "name"))
        is_open = chance >= 0.5
    return spans
