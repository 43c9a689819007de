"""Piper voices, with the vocoder run in chunks."""
