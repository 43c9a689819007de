"""Whisper over short windows, on ONNX Runtime or CTranslate2."""
