"""Makes ONNX graphs from a published Whisper: an encoder for any length, and a decoder for many tokens."""

import json
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..store import Checkpoint, Source, converting

if TYPE_CHECKING:
    from .graph import Graph

ENCODER, DECODER, CONFIG = "encoder.onnx", "decoder.onnx", "decoding.json"


def build(source: Source, folder: Path) -> None:
    """Write the encoder, the decoder, the decoding options and the tokeniser into `folder`."""
    from .graph import Graph

    if "model.bin" in source.names():
        raise ValueError("it is a CTranslate2 model, which needs the recogniser faster-whisper")
    config = source.json("config.json")
    if config.get("model_type") != "whisper":
        raise ValueError("it is not a Whisper model")
    generation, weights = source.json("generation_config.json"), Checkpoint(source)
    heads, layers = config["decoder_attention_heads"], config["decoder_layers"]
    aligning = generation.get("alignment_heads") or [[layers - 1, head] for head in range(heads)]
    for name in converting((ENCODER, DECODER), source.name):
        graph = Graph(weights, heads)
        if name == ENCODER:
            graph.save(folder / name, _encoder(graph, config["encoder_layers"], layers))
        else:
            graph.save(folder / name, _decoder(graph, layers, aligning))
    decoding = {
        "mels": config["num_mel_bins"],
        "multilingual": generation.get("is_multilingual", True),
        "suppressed": generation["suppress_tokens"],
    }
    (folder / CONFIG).write_text(json.dumps(decoding))
    shutil.copyfile(source.file("tokenizer.json"), folder / "tokenizer.json")


def _encoder(g: "Graph", layers: int, decoder_layers: int) -> list[str]:
    """Build the encoder. Its outputs are the states, then the keys and values for each decoder layer."""
    x, zero = g.input("features", 3), np.zeros(1, np.int64)
    for name, stride in (("model.encoder.conv1", 1), ("model.encoder.conv2", 2)):
        kernel, bias = g.weights[f"{name}.weight"], g.weights[f"{name}.bias"]
        x = g.gelu(g.op("Conv", x, kernel, bias, pads=[1, 1], strides=[stride]))
    x = g.op("Transpose", g.op("Squeeze", x, zero), perm=[1, 0])
    positions = g.weights["model.encoder.embed_positions.weight"]
    x = g.op("Add", x, g.op("Slice", positions, zero, g.op("Shape", x, end=1)))
    for layer in (f"model.encoder.layers.{index}" for index in range(layers)):
        normed = g.norm(x, f"{layer}.self_attn_layer_norm")
        keys, values = (g.split_heads(normed, f"{layer}.self_attn.{part}_proj") for part in "kv")
        x = g.feed_forward(g.op("Add", x, g.attend(normed, f"{layer}.self_attn", keys, values)[0]), layer)
    x = g.norm(x, "model.encoder.layer_norm")
    attentions = (f"model.decoder.layers.{index}.encoder_attn" for index in range(decoder_layers))
    return [x, *(g.split_heads(x, f"{name}.{part}_proj") for name in attentions for part in "kv")]


def _decoder(g: "Graph", layers: int, aligning: list[list[int]]) -> list[str]:
    """Build the decoder.

    Its outputs are the logits, the aligning heads' attention, then each layer's keys and values so far.
    """
    from onnx import TensorProto

    tokens, positions = (g.input(name, 1, TensorProto.INT64) for name in ("tokens", "positions"))
    mask, kept, looks = g.input("mask", 2), [], []
    embedded = g.op("Gather", g.weights["model.decoder.embed_tokens.weight"].astype(np.float16), tokens)
    placed = g.op("Gather", g.weights["model.decoder.embed_positions.weight"], positions)
    x = g.op("Add", g.op("Cast", embedded, to=TensorProto.FLOAT), placed)
    for index in range(layers):
        layer = f"model.decoder.layers.{index}"
        normed = g.norm(x, f"{layer}.self_attn_layer_norm")
        for part, axis in (("k", 2), ("v", 1)):
            new = g.split_heads(normed, f"{layer}.self_attn.{part}_proj")
            kept.append(g.op("Concat", g.input(f"past_{part}{index}", 3), new, axis=axis))
        x = g.op("Add", x, g.attend(normed, f"{layer}.self_attn", kept[-2], kept[-1], mask)[0])
        keys, values = (g.input(f"audio_{part}{index}", 3) for part in "kv")
        heard, shares = g.attend(
            g.norm(x, f"{layer}.encoder_attn_layer_norm"), f"{layer}.encoder_attn", keys, values
        )
        if heads := [head for own, head in aligning if own == index]:
            looks.append(g.op("Gather", shares, np.array(heads, np.int64)))
        x = g.feed_forward(g.op("Add", x, heard), layer)
    logits = g.linear(g.norm(x, "model.decoder.layer_norm"), "model.decoder.embed_tokens")
    return [logits, g.op("Concat", *looks, axis=0), *kept]
