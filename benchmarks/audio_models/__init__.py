"""Audio models, other languages and the interpreter."""
