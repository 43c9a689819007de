"""The seeds that the tests run, each once."""

from functools import cache

from .world import simulate

SEEDS = range(10)
run_of = cache(simulate)
