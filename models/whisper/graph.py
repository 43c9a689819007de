"""The parts that a Whisper layer is made of, as ONNX nodes."""

import numpy as np

from .. import onnx_graph


class Graph(onnx_graph.Graph):
    """A graph with Whisper's attention and feed-forward blocks."""

    def feed_forward(self, x: str, layer: str) -> str:
        hidden = self.gelu(self.linear(self.norm(x, f"{layer}.final_layer_norm"), f"{layer}.fc1"))
        return self.op("Add", x, self.linear(hidden, f"{layer}.fc2"))

    def split_heads(self, x: str, name: str) -> str:
        """Project to (head, time, depth). Keys are transposed, and queries scaled."""
        depth = len(self.weights[f"{name}.weight"]) // self.heads
        projected = self.linear(x, name, depth**-0.5 if name.endswith("q_proj") else 1.0)
        heads = self.op("Reshape", projected, np.array([-1, self.heads, depth], np.int64))
        return self.op("Transpose", heads, perm=[1, 2, 0] if name.endswith("k_proj") else [1, 0, 2])

    def attend(self, x: str, name: str, keys: str, values: str, mask: str = "") -> tuple[str, str]:
        """Add an attention block, and return its output and its weights."""
        scores = self.op("MatMul", self.split_heads(x, f"{name}.q_proj"), keys)
        shares = self.op("Softmax", self.op("Add", scores, mask) if mask else scores)
        mixed = self.op("Transpose", self.op("MatMul", shares, values), perm=[1, 0, 2])
        return self.linear(self.op("Reshape", mixed, np.array([0, -1], np.int64)), f"{name}.out_proj"), shares
