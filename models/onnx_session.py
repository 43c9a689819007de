"""Opens ONNX Runtime sessions that share a few cores with other engines, and send no telemetry."""

import os
from pathlib import Path
from typing import Any

from voice_server.errors import EngineError


def open_session(model: Path | bytes, threads: int, device: str = "cpu") -> Any:
    """Load a model, and return its `InferenceSession`."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when the library loads
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    providers = ["CPUExecutionProvider"]
    if device == "cuda":
        providers.insert(0, "CUDAExecutionProvider")
        if providers[0] not in onnxruntime.get_available_providers():
            raise EngineError("device is cuda, but this onnxruntime has no CUDA: install onnxruntime-gpu.")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 3
    # Threads spin between the small steps of a run, which saves a quarter of its time, but never after it.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # In small shares, so that a thread which has lost its core to the event loop holds up no other.
    options.add_session_config_entry("session.dynamic_block_base", "4")
    return onnxruntime.InferenceSession(model, options, providers=providers)
