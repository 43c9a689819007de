"""The benchmark's own run, made short. Callers who vanish are left to it: noticing them takes 35 s."""

from servers import in_real_time

from benchmarks.operations.churn import QUICK_CASES, dropped
from benchmarks.operations.instant_server import instant_server


@in_real_time
async def test_calls_dropped_in_every_state_leave_nothing_and_each_gets_its_last_hook():
    cases = QUICK_CASES
    async with instant_server() as server:
        before, after = await dropped(server, len(cases), cases), await dropped(server, 50, cases)
    assert (after["slots"], after["calls ended"]) == (0, len(cases) + 50)
    assert after["tasks"] <= before["tasks"]
    # The store opens its second connection, of two files, when a read and a write first meet.
    assert after["files and sockets"] <= before["files and sockets"] + 2
    assert after["threads"] <= before["threads"] + 2  # the default pool grows as it is needed
