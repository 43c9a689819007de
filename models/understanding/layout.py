"""The shape of the understanding model and of its input, which training and serving share."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from voice_server.understanding.queries import LABELS, Query

BASE = "cross-encoder/nli-deberta-v3-xsmall"
ADAPTERS = Path(__file__).with_name("adapters.safetensors")
LAYERS, HEADS = 12, 6
LONGEST = 256  # tokens of a query
BUCKETS, FARTHEST = 256, 512  # of relative positions, as in the base's configuration
LINEARS = (
    *("attention.self.query_proj", "attention.self.key_proj", "attention.self.value_proj"),
    *("attention.output.dense", "intermediate.dense", "output.dense"),
)
OUTPUTS = [(kind, label) for kind, labels in LABELS.items() for label in labels]


def layer_name(index: int) -> str:
    return f"deberta.encoder.layer.{index}"


def position_rows() -> NDArray[np.int64]:
    """Return the row of the base's relative embeddings for each distance, from 1 - LONGEST upwards."""
    distances, exact = np.arange(1 - LONGEST, LONGEST), BUCKETS // 2
    growth = np.log(np.maximum(np.abs(distances), exact) / exact) / np.log((FARTHEST - 1) / exact)
    far = np.sign(distances) * (np.ceil(growth * (exact - 1)) + exact)
    return np.where(np.abs(distances) <= exact, distances, far).astype(np.int64) + BUCKETS


def open_tokenizer(path: Path) -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_padding()
    tokenizer.enable_truncation(LONGEST)
    tokenizer.encode_special_tokens = True  # so that a typed "[SEP]" stays text
    return tokenizer


def encoded(tokenizer: Tokenizer, query: Query) -> Encoding:
    return tokenizer.encode(query.text, query.context or None)


def tagged_tokens(query: Query, encoding: Encoding) -> list[tuple[int, int, int]]:
    """Return the tokens that can be in a span: each one's index, and where its characters start and end."""
    side, text = (1, query.context) if query.kind == "fact" else (0, query.text)
    return [
        (index, end - len(text[start:end].lstrip()), end)
        for index, (own, (start, end)) in enumerate(zip(encoding.sequence_ids, encoding.offsets, strict=True))
        if own == side and text[start:end].strip()
    ]
