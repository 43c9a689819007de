"""Writes an ONNX graph from a checkpoint's weights, with its matrices in eight bits."""

from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

# Seven bits: with eight, the sums overflow on processors that have AVX2 but no VNNI.
LARGEST_WEIGHT = 63
MICROSOFT = "com.microsoft"


class Weights(Protocol):
    """Tensors by name."""

    def __contains__(self, name: str) -> bool: ...
    def __getitem__(self, name: str) -> NDArray[np.float32]: ...


class Graph:
    """An ONNX graph under construction. Its methods add nodes, and return the names of their outputs."""

    def __init__(self, weights: Weights, heads: int) -> None:
        self.weights, self.heads = weights, heads
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, rank: int, kind: int = TensorProto.FLOAT) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, kind, [None] * rank))
        return name

    def op(self, kind: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        self._nodes.append(helper.make_node(kind, names, [output := f"n{len(self._nodes)}"], **attributes))
        return output

    def norm(self, x: str, name: str, **attributes: float) -> str:
        scale, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.op("LayerNormalization", x, scale, bias, **attributes)

    def gelu(self, x: str) -> str:
        return self.op("Gelu", x, domain=MICROSOFT)

    def linear(self, x: str, name: str, factor: float = 1.0) -> str:
        matrix = self.weights[f"{name}.weight"] * factor
        scales = np.maximum(np.abs(matrix).max(axis=1), 1e-9) / np.float32(LARGEST_WEIGHT)
        inputs: list[Any] = [np.round(matrix.T / scales).astype(np.int8), scales]
        if f"{name}.bias" in self.weights:
            inputs += ["", self.weights[f"{name}.bias"] * factor]
        return self.op("DynamicQuantizeMatMul", x, *inputs, domain=MICROSOFT)

    def save(self, path: Path, outputs: list[str]) -> None:
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self._nodes, path.stem, self._inputs, results, self._constants)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(MICROSOFT, 1)]
        onnx.save(helper.make_model(graph, opset_imports=versions, ir_version=8), path)

    def _constant(self, values: NDArray[Any]) -> str:
        name = f"c{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.ascontiguousarray(values), name))
        return name
