"""Code that computes gives way to the event loop, and is stopped once nobody waits for it."""

import asyncio
import contextlib
import inspect
import logging
import sys
import threading
import time
from contextlib import closing

import pytest

from voice_server.tools import throttle
from voice_server.tools.threads import ToolThreads, in_thread


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


class Spinner:
    def __init__(self):
        self.started, self.ended, self.release = threading.Event(), threading.Event(), False

    def plainly(self):
        self.started.set()
        try:
            while not self.release:
                pass
        finally:
            self.ended.set()

    def catching_errors(self):
        self.started.set()
        try:
            while not self.release:
                with contextlib.suppress(Exception):
                    sum(number for number in range(1000))
        finally:
            self.ended.set()

    def on_one_line(self):
        self.started.set()
        try:
            exec("while True: pass")
        finally:
            time.sleep(0.05)
            time.sleep(0.05)
            self.ended.set()

    async def on_the_loop(self):
        self.plainly()

    async def in_a_thread_of_its_own(self):
        await asyncio.to_thread(self.plainly)

    def polling(self):
        self.started.set()
        try:
            while not self.release:
                time.sleep(0.001)
        finally:
            self.ended.set()


@pytest.fixture
def soon_stopped(monkeypatch):
    monkeypatch.setattr(throttle, "SPARED_SECONDS", 0)
    monkeypatch.setattr(throttle, "CLEAN_UP_SECONDS", 0.01)


def compute_for(seconds):
    began = time.thread_time()
    while time.thread_time() - began < seconds:
        pass


async def cancel_once(started, running):
    task = asyncio.create_task(running)
    await until(started)
    task.cancel()


@pytest.fixture
def spinner():
    yield (spinner := Spinner())
    spinner.release = True


@pytest.mark.parametrize(
    "way",
    ["plainly", "catching_errors", "on_one_line", "on_the_loop", "in_a_thread_of_its_own", "polling"],
)
def test_a_tool_that_computes_after_its_end_is_stopped_and_named(way, spinner, caplog, soon_stopped):
    async def main():
        with closing(ToolThreads()) as threads:
            function = getattr(spinner, way)
            is_async = inspect.iscoroutinefunction(function)
            running = threads.call(function, is_async=is_async, name="The tool spin")
            await cancel_once(spinner.started.is_set, running)
            await until(spinner.ended.is_set)
            assert await threads.call(lambda: asyncio.sleep(0, "fine"), is_async=True) == "fine"

    asyncio.run(main())
    assert "The tool spin ran on after its end, and was stopped at " in caplog.text


def test_a_tool_that_only_waits_past_its_end_finishes_its_work():
    answered, done = threading.Event(), []

    def pay():
        done.append("asked")
        answered.wait()
        done.append(sum(range(100_000)))

    async def main():
        await cancel_once(lambda: done, ToolThreads().call(pay, is_async=False))
        await asyncio.sleep(0.4)
        answered.set()
        await until(lambda: len(done) == 2)

    asyncio.run(main())


def test_a_task_that_a_cancelled_run_has_started_goes_on_serving_others(soon_stopped):
    workers, cancelled = [], threading.Event()

    async def serve_others():
        await until(cancelled.is_set)
        compute_for(0.1)
        return "served"

    async def hook():
        workers.append(asyncio.create_task(serve_others()))
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async def main():
        with closing(ToolThreads(hooks_apart=True)) as threads:
            await cancel_once(lambda: workers, threads.hook("llm", hook))
            return await threads.hook("llm", lambda: workers[0])

    assert asyncio.run(main()) == "served"


def test_a_thread_that_others_wait_for_outlives_the_run_that_started_it(soon_stopped):
    loading, cancelled = [], threading.Event()

    def load():
        cancelled.wait()
        compute_for(0.2)
        return "loaded"

    async def hook():
        loading[:] = loading or [asyncio.create_task(asyncio.to_thread(load))]
        try:
            return await asyncio.shield(loading[0])
        finally:
            asyncio.get_running_loop().call_soon(cancelled.set)

    async def main():
        with closing(ToolThreads(hooks_apart=True)) as threads:
            await cancel_once(lambda: loading, threads.hook("on_reply", hook))
            return await threads.hook("on_reply", hook)

    assert asyncio.run(main()) == "loaded"


def test_a_cancelled_run_that_computes_for_a_moment_is_left_to_finish(monkeypatch):
    monkeypatch.setattr(throttle, "CLEAN_UP_SECONDS", 0.01)
    monkeypatch.setattr(throttle, "SPARED_SECONDS", 600)
    steps = []

    async def hook():
        steps.append("begun")
        compute_for(0.3)
        steps.append("done")

    async def main():
        with closing(ToolThreads(hooks_apart=True)) as threads:
            await cancel_once(lambda: steps, threads.hook("on_reply", hook))
            await threads.hook("on_reply", lambda: asyncio.sleep(0))
            await until(lambda: steps == ["begun", "done"])

    asyncio.run(main())


def test_a_run_is_stopped_only_after_its_import(soon_stopped, spinner, tmp_path, monkeypatch):
    slow = "import time\nwhile time.thread_time() < 0.3:\n    pass\nIS_WHOLE = True\n"
    (tmp_path / "slow_to_import.py").write_text(slow)
    monkeypatch.syspath_prepend(tmp_path)

    def tool():
        try:
            __import__("slow_to_import")
            spinner.plainly()
        finally:
            spinner.ended.set()

    async def main():
        await cancel_once(lambda: "slow_to_import" in sys.modules, ToolThreads().call(tool, is_async=False))
        await until(spinner.ended.is_set)

    asyncio.run(main())
    assert sys.modules.pop("slow_to_import").IS_WHOLE


def test_runs_go_back_to_the_first_loop_and_wait_for_it_once_it_has_recovered(monkeypatch):
    async def which_loop():
        return asyncio.get_running_loop()

    async def beside_a_block(threads, seconds):
        blocked, released = threading.Event(), threading.Event()

        async def block():
            blocked.set()
            released.wait(seconds)

        blocking = asyncio.create_task(threads.call(block, is_async=True))
        await until(blocked.is_set)
        loop = await threads.call(which_loop, is_async=True)
        released.set()
        await blocking
        await asyncio.sleep(0.2)
        return loop

    async def main():
        with closing(ToolThreads()) as threads:
            first = await threads.call(which_loop, is_async=True)
            monkeypatch.setattr("voice_server.tools.threads.STUCK_SECONDS", 0.5)
            assert await beside_a_block(threads, 60) is not first
            monkeypatch.setattr("voice_server.tools.threads.STUCK_SECONDS", 60)
            assert await beside_a_block(threads, 0.3) is first

    asyncio.run(main())


def test_a_long_computation_is_named_and_gives_its_result(monkeypatch, caplog):
    monkeypatch.setattr(throttle, "NAMED_AFTER_SECONDS", 0.05)

    def compute():
        while time.thread_time() < 0.4:
            pass
        return "result"

    assert asyncio.run(ToolThreads().call(compute, is_async=False, name="The tool sum")) == "result"
    assert [record.levelno for record in caplog.records] == [logging.WARNING]
    assert "The tool sum has computed for" in caplog.text


def test_threads_that_compute_take_turns_and_each_gets_some(spinner):
    counts = [0] * 6

    def count(index):
        while not spinner.release:
            counts[index] += 1

    def waiting_for_a_turn():
        return sum(frame.f_code.co_name == "wait" for frame in sys._current_frames().values())

    async def main():
        jobs = [asyncio.create_task(in_thread(lambda index=index: count(index))) for index in range(6)]
        await until(lambda: all(counts) and waiting_for_a_turn() >= 5)
        before = list(counts)
        await until(lambda: all(now > then for now, then in zip(counts, before, strict=True)))
        spinner.release = True
        await asyncio.gather(*jobs)
        await until(lambda: "throttle" not in {thread.name for thread in set(threading.enumerate()) - others})

    others = set(threading.enumerate())
    asyncio.run(main())
