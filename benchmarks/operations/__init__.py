"""Benchmarks of a server's capacity and leaks: many calls, dropped calls and one long call."""
