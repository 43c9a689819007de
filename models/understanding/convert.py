"""Merges the adapters into the published encoder, and writes the result as an ONNX graph."""

import shutil
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto
from safetensors.numpy import load_file

from ..onnx_graph import Graph
from ..store import Checkpoint, Source, converting
from .layout import ADAPTERS, HEADS, LAYERS, LONGEST, layer_name, position_rows

EPSILON = 1e-7
Matrix = NDArray[np.float32]


class _Merged:
    """The base's tensors with the adapters added, and the heads."""

    def __init__(self, base: Checkpoint) -> None:
        self._base = base
        self._trained = {name: each.astype(np.float32) for name, each in load_file(ADAPTERS).items()}

    def __contains__(self, name: str) -> bool:
        return name in self._trained or name in self._base

    def __getitem__(self, name: str) -> Matrix:
        trained, layer = self._trained, name.removesuffix(".weight")
        if f"{layer}.up" in trained:
            return np.asarray(self._base[name] + trained[f"{layer}.up"] @ trained[f"{layer}.down"])
        return trained[name] if name in trained else self._base[name]


def build(source: Source, folder: Path) -> None:
    """Write the graph and the tokeniser. The graph takes one query's tokens, and gives labels and tags."""
    g = Graph(_Merged(Checkpoint(source)), HEADS)
    x = _embedded(g, g.input("tokens", 1, TensorProto.INT64))
    # For each pair of tokens, their distance as an index into the rows of positions between these bounds.
    distances, bounds = (
        g.input("distances", 3, TensorProto.INT64),
        [g.input(name, 1, TensorProto.INT64) for name in ("nearest", "farthest")],
    )
    positions = _positions(g)
    for layer in converting(map(layer_name, range(LAYERS)), source.name):
        mixed = _attention(g, x, f"{layer}.attention.self", positions, distances, bounds)
        x = g.op("Add", x, g.linear(mixed, f"{layer}.attention.output.dense"))
        x = g.norm(x, f"{layer}.attention.output.LayerNorm", epsilon=EPSILON)
        hidden = g.gelu(g.linear(x, f"{layer}.intermediate.dense"))
        x = g.op("Add", x, g.linear(hidden, f"{layer}.output.dense"))
        x = g.norm(x, f"{layer}.output.LayerNorm", epsilon=EPSILON)
    pooled = g.gelu(_exact_linear(g, g.op("Gather", x, np.zeros(1, np.int64)), "pooler"))
    g.save(folder / "model.onnx", [_exact_linear(g, pooled, "labels"), _exact_linear(g, x, "tags")])
    shutil.copyfile(source.file("tokenizer.json"), folder / "tokenizer.json")


def _embedded(g: Graph, tokens: str) -> str:
    """Look the tokens up in a table of eight bits. The norm that follows makes each row's scale needless."""
    table = g.weights["deberta.embeddings.word_embeddings.weight"]
    table = np.round(table * (127 / np.maximum(np.abs(table).max(axis=1, keepdims=True), 1e-9)))
    rows = g.op("Cast", g.op("Gather", table.astype(np.int8), tokens), to=TensorProto.FLOAT)
    return g.norm(rows, "deberta.embeddings.LayerNorm", epsilon=EPSILON)


def _positions(g: Graph) -> Matrix:
    table = g.weights["deberta.encoder.rel_embeddings.weight"][position_rows()]
    table = (table - table.mean(-1, keepdims=True)) / np.sqrt(table.var(-1, keepdims=True) + EPSILON)
    return np.asarray(
        table * g.weights["deberta.encoder.LayerNorm.weight"] + g.weights["deberta.encoder.LayerNorm.bias"]
    )


def _attention(g: Graph, x: str, name: str, positions: Matrix, distances: str, bounds: list[str]) -> str:
    """Add DeBERTa's attention, which scores content against content and, both ways, against distance."""
    depth = positions.shape[1] // HEADS
    scales = {"query": (3 * depth) ** -0.5, "key": 1.0, "value": 1.0}

    def content(part: str) -> str:
        projected = g.linear(x, f"{name}.{part}_proj", scales[part])
        return g.op(
            "Transpose", g.op("Reshape", projected, np.array([-1, HEADS, depth], np.int64)), perm=[1, 0, 2]
        )

    def by_distance(heads: str, part: str) -> str:
        table = positions @ g.weights[f"{name}.{part}_proj.weight"].T + g.weights[f"{name}.{part}_proj.bias"]
        table = (table * scales[part]).reshape(2 * LONGEST - 1, HEADS, depth).transpose(1, 2, 0)
        return g.op(
            "MatMul", heads, g.op("Slice", table.astype(np.float32), *bounds, np.array([2], np.int64))
        )

    def transposed(scores: str) -> str:
        return g.op("Transpose", scores, perm=[0, 2, 1])

    queries, keys, values = map(content, scales)
    scores = g.op(
        "Sum",
        g.op("MatMul", queries, transposed(keys)),
        g.op("GatherElements", by_distance(queries, "key"), distances, axis=2),
        g.op("GatherElements", transposed(by_distance(keys, "query")), distances, axis=1),
    )
    mixed = g.op("Transpose", g.op("MatMul", g.op("Softmax", scores), values), perm=[1, 0, 2])
    return g.op("Reshape", mixed, np.array([0, -1], np.int64))


def _exact_linear(g: Graph, x: str, name: str) -> str:
    return g.op("Gemm", x, g.weights[f"{name}.weight"], g.weights[f"{name}.bias"], transB=1)
