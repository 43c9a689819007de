"""Benchmarks of the clinic example: its calls, its documents and dictated details."""
