"""Keeps Python's garbage collections short, in a process that is the server's own."""

import gc


def freeze_loaded() -> None:
    """Leave what has been loaded out of later collections, which would hold up audio for 0.1 s."""
    gc.freeze()
    gc.collect()  # or what is frozen still counts, and puts collections off until much has piled up
