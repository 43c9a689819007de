"""Benchmarks of audio models, other languages and the interpreter."""
