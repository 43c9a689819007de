"""Work that hangs leaves the event loop's pool of threads to the calls' own."""

import asyncio
import socket
import threading

import pytest
from servers import eventually, in_real_time

from voice_server.audio.bus import Bus
from voice_server.journal.events import CallEnded
from voice_server.journal.journal import Journal
from voice_server.server.thread_pool import keep_name_lookups_apart
from voice_server.store import recordings

MORE_THAN_A_POOL = 40


@pytest.fixture
def mended():
    yield (event := threading.Event())
    event.set()


@in_real_time
async def test_a_name_that_does_not_resolve_takes_one_thread_and_holds_up_nothing(monkeypatch, mended):
    def look_up(host, *_):
        asked.append(host)
        if host == "slow.test" and mended.wait(20):
            raise socket.gaierror("Temporary failure in name resolution")
        return [host]

    asked, loop = [], asyncio.get_running_loop()
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    keep_name_lookups_apart()
    impatient, *waiting = [
        asyncio.create_task(loop.getaddrinfo("slow.test", 443)) for _ in range(MORE_THAN_A_POOL)
    ]
    await eventually(lambda: asked)
    impatient.cancel()
    assert await loop.getaddrinfo("quick.test", 443) == ["quick.test"]
    assert await asyncio.to_thread(sum, [1, 2]) == 3
    assert not any(each.done() for each in waiting)
    mended.set()
    assert {type(each) for each in await asyncio.gather(*waiting, return_exceptions=True)} == {
        socket.gaierror
    }
    assert await loop.getaddrinfo("quick.test", 443) == ["quick.test"]
    assert asked == ["slow.test", "quick.test", "quick.test"]


@in_real_time
async def test_recordings_on_a_disk_that_hangs_hold_up_nothing_and_are_written_later(
    tmp_path, monkeypatch, mended
):
    def write_once_mended(*arguments, write=recordings._WavFile.write):
        is_mended.append(mended.wait(10))
        write(*arguments)

    is_mended, errors, all_recordings, journal = [], [], recordings.Recordings(), Journal()
    monkeypatch.setattr(recordings._WavFile, "write", write_once_mended)
    paths = [tmp_path / f"{number}.wav" for number in range(MORE_THAN_A_POOL)]
    jobs = asyncio.gather(*(all_recordings.record(path, Bus(), journal, errors.append) for path in paths))
    await eventually(lambda: len(errors) == len(paths))
    assert await asyncio.to_thread(sum, [1, 2]) == 3
    mended.set()
    journal.record(CallEnded("Done."))
    await jobs
    await all_recordings.aclose()
    assert all(is_mended)
    assert all(len(recordings.read_caller(path)) for path in paths)
