"""Makes a CTranslate2 Whisper folder from a published model."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from ..store import Checkpoint, Source, converting

COPIED = ("tokenizer.json", "preprocessor_config.json")


def build(source: Source, folder: Path) -> None:
    """Write the model into `folder`, converting it to 8 bits unless it is converted already."""
    names = source.names()
    wanted = list(COPIED)
    if "model.bin" in names:  # already converted
        wanted += ["model.bin", "config.json", "vocabulary.json", "vocabulary.txt"]
    else:
        _convert(source, folder)
    for name in set(wanted) & set(names):
        shutil.copyfile(source.file(name), folder / name)


def _convert(source: Source, folder: Path) -> None:
    from ctranslate2.specs import WhisperSpec

    config, generation = source.json("config.json"), source.json("generation_config.json")
    if config.get("model_type") != "whisper":
        raise ValueError("it is not a Whisper model")
    weights = Checkpoint(source)
    spec = WhisperSpec(
        config["encoder_layers"],
        config["encoder_attention_heads"],
        config["decoder_layers"],
        config["decoder_attention_heads"],
    )

    def linear(target: Any, *names: str) -> None:
        matrices = [weights[f"{name}.weight"] for name in names]
        target.weight = np.concatenate(matrices)
        target.bias = np.concatenate(
            [
                weights[f"{name}.bias"] if f"{name}.bias" in weights else np.zeros(len(matrix), np.float32)
                for name, matrix in zip(names, matrices, strict=True)
            ]
        )

    def norm(target: Any, name: str) -> None:
        target.gamma, target.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]

    layers = []
    for half, name in ((spec.encoder, "model.encoder"), (spec.decoder, "model.decoder")):
        half.position_encodings.encodings = weights[f"{name}.embed_positions.weight"]
        norm(half.layer_norm, f"{name}.layer_norm")
        layers += [(layer, f"{name}.layers.{index}") for index, layer in enumerate(half.layer)]
    for layer, name in converting(layers, source.name):
        linear(layer.self_attention.linear[0], *(f"{name}.self_attn.{part}_proj" for part in "qkv"))
        linear(layer.self_attention.linear[1], f"{name}.self_attn.out_proj")
        norm(layer.self_attention.layer_norm, f"{name}.self_attn_layer_norm")
        if "decoder" in name:
            linear(layer.attention.linear[0], f"{name}.encoder_attn.q_proj")
            linear(layer.attention.linear[1], *(f"{name}.encoder_attn.{part}_proj" for part in "kv"))
            linear(layer.attention.linear[2], f"{name}.encoder_attn.out_proj")
            norm(layer.attention.layer_norm, f"{name}.encoder_attn_layer_norm")
        linear(layer.ffn.linear_0, f"{name}.fc1")
        linear(layer.ffn.linear_1, f"{name}.fc2")
        norm(layer.ffn.layer_norm, f"{name}.final_layer_norm")
    linear(spec.encoder.conv1, "model.encoder.conv1")
    linear(spec.encoder.conv2, "model.encoder.conv2")
    spec.decoder.embeddings.weight = weights["model.decoder.embed_tokens.weight"]
    spec.decoder.projection.weight = spec.decoder.embeddings.weight

    spec.register_vocabulary(_vocabulary(source.json("tokenizer.json"), config["vocab_size"]))
    spec.config.suppress_ids = generation["suppress_tokens"]
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.lang_ids = sorted(generation.get("lang_to_id", {}).values())
    spec.config.alignment_heads = generation.get("alignment_heads") or [
        [config["decoder_layers"] - 1, head] for head in range(config["decoder_attention_heads"])
    ]
    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(folder))


def _vocabulary(tokenizer: dict[str, Any], size: int) -> list[str]:
    # The empty token must stay as it is: without it CTranslate2 takes the model for English-only.
    by_id = {index: token for token, index in tokenizer["model"]["vocab"].items()}
    by_id |= {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    timestamps = [f"<|{step * 0.02:.2f}|>" for step in range(size - len(by_id))]
    return [by_id[index] for index in range(len(by_id))] + timestamps
