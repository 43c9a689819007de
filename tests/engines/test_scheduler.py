import asyncio
import threading

import pytest
from scenarios import virtual

from voice_server.engines.scheduler import GRACE_SECONDS, Lane, Priority, RunQueue, Scheduler, working


async def asking(lane, priority, job):
    with working(priority):
        return await lane.run(job)


def test_urgent_work_goes_first_and_stale_work_never_starts():
    async def scenario():
        lane, gate, done = Lane("test"), threading.Event(), []
        first = asyncio.create_task(lane.run(gate.wait))
        wanted = [
            (Priority.AHEAD, "partial"),
            (Priority.TURN, "stale"),
            (Priority.TURN, "turn"),
            (Priority.DUE, "due"),
        ]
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


async def occupying(queue, lane, seconds, log, name, priority=Priority.TURN, needed_in=0.0):
    """A job that takes time on the virtual clock. It logs when it began."""
    clock = asyncio.get_running_loop().time
    await queue.enter(lane, clock() + needed_in + priority.value, takes_cores=True)
    log[name] = round(clock(), 2)
    await asyncio.sleep(seconds)
    queue.leave(lane)


@virtual
async def test_lanes_take_turns_by_deadline_so_a_turn_goes_before_audio_that_is_not_needed_yet():
    queue, voice, ears, log = RunQueue(), object(), object(), {}
    await asyncio.gather(
        occupying(queue, voice, 0.05, log, "running"),
        occupying(queue, ears, 0.05, log, "partial", Priority.AHEAD),
        occupying(queue, voice, 0.05, log, "later audio", Priority.DUE, needed_in=2),
        occupying(queue, ears, 0.05, log, "turn"),
        occupying(queue, voice, 0.05, log, "first audio", Priority.DUE),
    )
    assert log == {"running": 0, "first audio": 0.05, "turn": 0.1, "later audio": 0.15, "partial": 0.2}


@virtual
async def test_audio_that_is_overdue_starts_beside_a_long_job():
    queue, log = RunQueue(), {}
    await asyncio.gather(
        occupying(queue, object(), 5, log, "long"),
        occupying(queue, object(), 0.05, log, "audio", Priority.DUE, needed_in=1),
    )
    assert log["audio"] == 1 + GRACE_SECONDS


@virtual
async def test_a_turns_next_step_keeps_its_place_ahead_of_a_later_turn():
    queue, lane, log = RunQueue(), object(), {}

    async def turn(name, after):
        await asyncio.sleep(after)
        await occupying(queue, lane, 0.03, log, f"encode {name}")
        await occupying(queue, lane, 0.03, log, f"decode {name}", needed_in=-0.03)

    await asyncio.gather(turn("a", 0), turn("b", 0.01))
    assert list(log) == ["encode a", "decode a", "encode b", "decode b"]


@pytest.mark.parametrize(("asker", "partial_at"), [(Priority.TURN, 1), (Priority.AHEAD, 0.05)])
@virtual
async def test_another_processs_prefill_holds_up_no_turn_and_only_an_urgent_one_holds_up_partials(
    asker, partial_at
):
    queue, lane, log = RunQueue(), object(), {}

    async def prefill():
        with working(asker), queue.giving_way():
            await asyncio.sleep(1)

    await asyncio.gather(
        prefill(),
        occupying(queue, lane, 0.05, log, "turn"),
        occupying(queue, lane, 0.05, log, "partial", Priority.AHEAD),
    )
    assert log == {"turn": 0, "partial": partial_at}


def test_a_running_job_is_told_to_stop_when_its_caller_leaves():
    async def scenario():
        lane, stopped = Lane("test"), threading.Event()
        abandoned = asyncio.create_task(lane.run(stopped.wait, stop=stopped.set))
        await asyncio.sleep(0)
        abandoned.cancel()
        return await lane.run(stopped.is_set)

    assert asyncio.run(scenario())
