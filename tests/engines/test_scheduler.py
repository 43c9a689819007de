import asyncio
import threading

import pytest

from voice_server.engines.scheduler import Lane, Priority, Scheduler, working


async def asking(lane, priority, job):
    with working(priority):
        return await lane.run(job)


def test_urgent_work_goes_first_and_stale_work_never_starts():
    async def scenario():
        lane, gate, done = Lane("test"), threading.Event(), []
        first = asyncio.create_task(lane.run(gate.wait))
        wanted = [(Priority.AHEAD, "partial"), (Priority.TURN, "stale"), (Priority.TURN, "turn"), (0, "due")]
        tasks = [
            asyncio.create_task(asking(lane, p, lambda name=name: done.append(name))) for p, name in wanted
        ]
        await asyncio.sleep(0)
        tasks[1].cancel()
        gate.set()
        await asyncio.wait([first, *tasks])
        return done

    assert asyncio.run(scenario()) == ["due", "turn", "partial"]


def test_a_job_whose_caller_has_left_still_keeps_the_engine_to_itself():
    async def scenario():
        lane, gate, order = Lane("test"), threading.Event(), []
        abandoned = asyncio.create_task(lane.run(lambda: (gate.wait(), order.append("old"))))
        await asyncio.sleep(0)
        abandoned.cancel()

        async def follow():
            async with lane.hold():
                order.append("new")

        following = asyncio.create_task(follow())
        await asyncio.sleep(0.05)
        gate.set()
        await following
        return order

    assert asyncio.run(scenario()) == ["old", "new"]


def test_blocked_recognition_holds_up_neither_detection_nor_synthesis():
    async def scenario():
        scheduler, gate = Scheduler(), threading.Event()
        blocked = asyncio.create_task(scheduler.inference.run(gate.wait))
        results = [await lane.run(lambda: "done") for lane in (scheduler.detection, scheduler.synthesis)]
        assert not blocked.done()
        gate.set()
        await blocked
        return results

    assert asyncio.run(scenario()) == ["done", "done"]


def test_a_failed_job_raises_in_its_caller_and_frees_the_lane():
    async def scenario():
        lane = Lane("test")
        with pytest.raises(ZeroDivisionError):
            await lane.run(lambda: 1 / 0)
        return await lane.run(lambda: "next")

    assert asyncio.run(scenario()) == "next"
