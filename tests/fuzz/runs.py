"""Runs a property on a few seeded examples or, with FUZZ_MINUTES, on fresh ones for its share of that time.

    FUZZ_MINUTES=60 .venv/bin/pytest tests/fuzz -s

A failure prints its example and its seed. `FUZZ_SEED` replays that, and finds the smallest example.
"""

import gc
import inspect
import logging
import os
import secrets
import time
from contextlib import contextmanager
from logging.handlers import BufferingHandler

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings

from voice_server.testing import run

MINUTES, SEED = float(os.getenv("FUZZ_MINUTES", "0")), os.getenv("FUZZ_SEED")
ROUND = 5  # times the usual number of examples, for each fresh seed
OPTIONS = settings(
    deadline=None,
    database=None,
    phases=[Phase.generate, *[Phase.shrink] * bool(SEED)],  # shrinking a whole call takes minutes
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
GROWTH = 8
NOTICEABLE_SECONDS = 0.02


def fuzzed(examples, **strategies):
    """Make a test of a property. An async one runs on the virtual clock. Neither may log an error."""

    def decorate(check):
        tried = 0

        def try_one(**example):
            nonlocal tried
            tried += 1
            with no_error_logged():
                run(check(**example)) if inspect.iscoroutinefunction(check) else check(**example)

        def try_many(count, number):
            options = settings(OPTIONS, max_examples=count)
            try:
                seed(number)(options(given(**strategies)(try_one)))()
            except BaseException as error:
                error.add_note(f"FUZZ_SEED={number} replays this.")
                raise

        def test(request):
            if SEED or not MINUTES:
                return try_many(ROUND * examples, int(SEED)) if SEED else try_many(examples, 0)
            sharing = sum(hasattr(item.function, "is_fuzzed") for item in request.session.items)
            until, began = time.monotonic() + 60 * MINUTES / sharing, time.process_time()
            try:
                while time.monotonic() < until:
                    try_many(ROUND * examples, 1 + secrets.randbits(32))
            finally:
                print(f"\n{check.__name__}: {tried:,} examples, {time.process_time() - began:.0f} s of CPU")

        test.__name__, test.is_fuzzed = check.__name__, True
        # By a signal, so that an input which never returns fails only its own test.
        return pytest.mark.timeout(60 * MINUTES / 2 + 600, method="signal")(test) if MINUTES else test

    return decorate


@contextmanager
def no_error_logged():
    """An exception in a callback or a task reaches no test, but it does reach the log."""
    (kept := BufferingHandler(10**6)).setLevel(logging.ERROR)
    logging.root.addHandler(kept)
    try:
        yield
    finally:
        logging.root.removeHandler(kept)
    assert not kept.buffer, logging.Formatter().format(kept.buffer[0])


def cpu_seconds(work, *arguments):
    gc.disable()
    try:
        began = time.thread_time()
        work(*arguments)
        return time.thread_time() - began
    finally:
        gc.enable()


def assert_linear(work, input_of, size):
    """Fail if `work` takes far more processor time for each character of a long input than of a short one.

    Quadratic work takes `GROWTH` times more. A busy machine can spoil a reading, so it must do so thrice.
    """
    long, short = input_of(size), input_of(size // GROWTH)
    for _ in range(3):
        slow = cpu_seconds(work, long)
        if slow < NOTICEABLE_SECONDS or slow < 3 * GROWTH * (quick := cpu_seconds(work, short)):
            return
    raise AssertionError(f"{len(long):,} characters took {slow:.3f} s, and {len(short):,} {quick:.4f} s.")
