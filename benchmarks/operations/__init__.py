"""Benchmarks of a server's leaks: dropped calls and one long call."""
