"""Cuts a Piper voice in two, so that audio can leave before a whole sentence is made."""

import shutil
from pathlib import Path

from ..store import Source

PLANNER, VOCODER, CONFIG = "planner.onnx", "vocoder.onnx", "voice.json"


def build(name: str, source: Source, folder: Path) -> None:
    """The planner gives latent frames and each phoneme's length; the vocoder turns frames into sound."""
    import onnx
    from onnx.utils import Extractor

    shutil.copyfile(source.file(f"{name}.json"), folder / CONFIG)
    model = onnx.load(source.file(name))
    graph = model.graph
    # A voice with several speakers also feeds the speaker's embedding to its vocoder.
    seams = [node.input[0] for node in graph.node if node.name in ("/dec/conv_pre/Conv", "/dec/cond/Conv")]
    lengths = [node.output[0] for node in graph.node if node.op_type == "Ceil"]
    if not seams or len(lengths) != 1:
        raise ValueError("its graph is not that of a Piper voice")
    graph.value_info.extend(
        onnx.helper.make_tensor_value_info(tensor, onnx.TensorProto.FLOAT, [None] * 3)
        for tensor in seams + lengths
    )
    extractor = Extractor(model)
    onnx.save(
        extractor.extract_model([given.name for given in graph.input], lengths + seams), folder / PLANNER
    )
    onnx.save(extractor.extract_model(seams, [graph.output[0].name]), folder / VOCODER)
