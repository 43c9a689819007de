"""Measures this server and Pipecat back to back. `docs/benchmarks.md` gives the method."""
