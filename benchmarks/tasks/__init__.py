"""Spoken requests that need tools, judged by what the tools did and what was said."""
