"""Runs a coroutine so that a seed decides all that would else differ between runs."""

import asyncio
import gc
import logging
import random
import secrets
import threading
import time
from contextlib import ExitStack
from itertools import count
from unittest.mock import patch

from voice_server.telemetry.logs import current_call
from voice_server.testing import tones
from voice_server.testing.clock import VirtualLoop

EPOCH = 1.8e9


class NumberedTask(asyncio.Task):
    """A task that hashes by its number, so that a set of tasks has the same order in every run."""

    def __init__(self, coroutine, loop, number, context=None):
        self.number = number
        self.call_id = context.get(current_call) if context else current_call.get()
        super().__init__(coroutine, loop=loop, context=context)

    def __hash__(self):
        return self.number


class SeededLoop(VirtualLoop):
    """A virtual loop on which work for a thread takes time: in order in a lone thread, and else in any."""

    def __init__(self, seed):
        super().__init__()
        self._chance, numbers = random.Random(f"{seed} threads"), count()
        self._slept = 0.0  # by the work that is running
        self._turns = {}
        self.set_task_factory(lambda loop, job, **options: NumberedTask(job, loop, next(numbers), **options))

    def time_in_thread(self):
        return self.time() + self._slept

    def sleep_in_thread(self, seconds):
        self._slept += seconds

    def run_in_executor(self, executor, func, *args):
        future = self.create_future()
        if getattr(executor, "_max_workers", 0) == 1:
            (waiting := self._turns.setdefault(executor, [])).append((future, func, args))
        else:
            waiting = [(future, func, args)]
        if len(waiting) == 1:
            self.call_later(self._chance.uniform(0, 0.005), self._begin, waiting)
        return future

    def _begin(self, waiting):
        future, func, args = waiting[0]
        outcome = None if future.cancelled() else super().run_in_executor(None, func, *args)
        slept, self._slept = self._slept, 0.0
        self.call_later(slept, self._end, waiting, outcome)

    def _end(self, waiting, outcome):
        future, *_ = waiting.pop(0)
        error = outcome and outcome.exception()
        if not future.cancelled():
            future.set_exception(error) if error else future.set_result(outcome.result())
        if waiting:
            self.call_soon(self._begin, waiting)


def _refuse_thread(thread):
    logging.getLogger("voice_server").critical("The thread %r would not follow the seed.", thread.name)
    raise RuntimeError("A simulation has no threads.")


def _in_this_thread(virtual, real):
    """Return a function that is `real` for any other thread, such as one that an earlier test has left."""
    own = threading.get_ident()
    return lambda *arguments: (virtual if threading.get_ident() == own else real)(*arguments)


def run_repeatably(seed, coroutine):
    """Run it with seeded ids, a virtual wall clock, and no garbage collection until it has ended."""
    loop, ids = SeededLoop(seed), random.Random(f"{seed} ids")
    clock = {
        "time": lambda: EPOCH + loop.time_in_thread(),
        "monotonic": loop.time_in_thread,
        "clock_gettime": lambda _: loop.time_in_thread(),
        "sleep": loop.sleep_in_thread,
    }
    with ExitStack() as stack:
        for name, virtual in clock.items():
            stack.enter_context(patch.object(time, name, _in_this_thread(virtual, getattr(time, name))))
        start = threading.Thread.start
        stack.enter_context(patch.object(threading.Thread, "start", _in_this_thread(_refuse_thread, start)))
        stack.enter_context(patch.object(secrets, "token_bytes", ids.randbytes))
        stack.enter_context(patch.multiple(tones, _word_at={}, _pitch_of={}, _words_met=count()))
        stack.callback(random.setstate, random.getstate())
        random.seed(seed)
        stack.callback(gc.enable)
        gc.disable()
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            result = runner.run(coroutine)
        gc.collect(0)  # a task whose exception nobody read says so only now
        return result
