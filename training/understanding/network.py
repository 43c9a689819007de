"""DeBERTa-v3 in torch, with low-rank adapters (LoRA) and the two heads. Only those are trained.

Transformers' own class scores every one of 512 relative positions, which takes longer than a short text does.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.understanding.layout import (
    HEADS,
    LAYERS,
    LINEARS,
    LONGEST,
    OUTPUTS,
    layer_name,
    position_rows,
)
from voice_server.understanding.queries import TAGS

RANK, FIRST_ADAPTED = 32, 2
ENTAILMENT, NEUTRAL = 1, 2


class Network(nn.Module):  # type: ignore[misc]
    """The encoder. `trained` holds its parameters, under the names that the weights file has."""

    def __init__(self, base: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._base, self.trained = base, dict[str, Tensor]()
        for name in (f"{layer_name(n)}.{each}" for n in range(FIRST_ADAPTED, LAYERS) for each in LINEARS):
            rows, columns = base[f"{name}.weight"].shape
            self.trained[f"{name}.down"] = torch.randn(RANK, columns) * columns**-0.5
            self.trained[f"{name}.up"] = torch.zeros(rows, RANK)
        width, entailment = base["classifier.weight"].shape[1], base["classifier.weight"]
        labels = torch.randn(len(OUTPUTS), width) * 0.01
        for row, (_, label) in enumerate(OUTPUTS):  # begin from what the base knows of entailment
            if label == "yes":
                labels[row] = (entailment[ENTAILMENT] - entailment[NEUTRAL]) / 4
        self.trained |= {
            "labels.weight": labels,
            "labels.bias": torch.zeros(len(OUTPUTS)),
            "pooler.weight": base["pooler.dense.weight"].clone(),
            "pooler.bias": base["pooler.dense.bias"].clone(),
            "tags.weight": torch.zeros(len(TAGS), width),
            "tags.bias": torch.tensor([3.0, 0, 0, 0]),
        }
        for each in self.trained.values():
            each.share_memory_().requires_grad_()
        table = self._norm(base["deberta.encoder.rel_embeddings.weight"], "deberta.encoder.LayerNorm")
        self._positions = table[torch.from_numpy(position_rows())]

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits of the labels, and those of each token's tags. Token 0 is padding."""
        length, own = tokens.shape[1], self.trained
        x = self._norm(
            self._base["deberta.embeddings.word_embeddings.weight"][tokens], "deberta.embeddings.LayerNorm"
        )
        padding = torch.where(tokens == 0, -1e4, 0.0)[:, None, None, :]
        positions = self._positions[LONGEST - length : LONGEST + length - 1]
        places = torch.arange(length)
        distances = (places[:, None] - places + length - 1).expand(len(tokens), HEADS, -1, -1)
        for layer in map(layer_name, range(LAYERS)):
            mixed = self._attend(x, f"{layer}.attention.self", positions, distances, padding)
            x = x + self._linear(mixed, f"{layer}.attention.output.dense")
            x = self._norm(x, f"{layer}.attention.output.LayerNorm")
            hidden = functional.gelu(self._linear(x, f"{layer}.intermediate.dense"))
            x = self._norm(x + self._linear(hidden, f"{layer}.output.dense"), f"{layer}.output.LayerNorm")
        pooled = functional.gelu(functional.linear(x[:, 0], own["pooler.weight"], own["pooler.bias"]))
        labels = functional.linear(pooled, own["labels.weight"], own["labels.bias"])
        return labels, functional.linear(x, own["tags.weight"], own["tags.bias"])

    def _attend(self, x: Tensor, name: str, positions: Tensor, distances: Tensor, padding: Tensor) -> Tensor:
        def heads(given: Tensor, part: str) -> Tensor:
            return self._linear(given, f"{name}.{part}_proj").unflatten(-1, (HEADS, -1)).transpose(-2, -3)

        queries, keys, values = (heads(x, part) for part in ("query", "key", "value"))
        with torch.no_grad():
            position_queries, position_keys = heads(positions, "query").mT, heads(positions, "key").mT
        scores = queries @ keys.mT + (queries @ position_keys).gather(-1, distances)
        scores = scores + (keys @ position_queries).gather(-1, distances.mT).mT
        shares = (scores * (3 * queries.shape[-1]) ** -0.5 + padding).softmax(-1)
        return (shares @ values).transpose(1, 2).flatten(2)

    def _linear(self, x: Tensor, name: str) -> Tensor:
        flat = x.flatten(0, -2)
        result = functional.linear(flat, self._base[f"{name}.weight"], self._base[f"{name}.bias"])
        if f"{name}.up" in self.trained:
            # Copies, since the other worker may step the parameters before this one's backward pass.
            down, up = (self.trained[f"{name}.{part}"].clone() for part in ("down", "up"))
            result = result.addmm_(flat @ down.T, up.T)
        return result.unflatten(0, x.shape[:-1])

    def _norm(self, x: Tensor, name: str) -> Tensor:
        weight, bias = self._base[f"{name}.weight"], self._base[f"{name}.bias"]
        return functional.layer_norm(x, weight.shape, weight, bias, 1e-7)
