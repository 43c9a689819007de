"""Hypothesis tests of the parsers. `runs.py` says how to run them for longer."""
