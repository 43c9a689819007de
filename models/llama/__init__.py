"""The embedded chat model, on llama.cpp."""
