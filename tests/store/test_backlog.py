"""Writes that are tried until they land."""

import asyncio
import wave

import numpy as np
import pytest
from failing_stores import failing
from scenarios import virtual
from sqlalchemy import event

from voice_server.audio.bus import Bus
from voice_server.audio.frames import CALLER_RATE, Frame
from voice_server.errors import StoreError
from voice_server.journal import events
from voice_server.journal.journal import Journal
from voice_server.store import recordings
from voice_server.store.archive import Archive
from voice_server.store.backlog import OVERHEAD_BYTES, Backlog
from voice_server.store.database import open_database
from voice_server.store.faults import Rejected
from voice_server.store.projects import Project


class Disk:
    def __init__(self, most=1000):
        self.written, self.tries, self.refuses = [], 0, lambda work: None
        self.backlog = Backlog(
            lambda work: asyncio.get_running_loop().run_in_executor(None, self._write, work),
            most * OVERHEAD_BYTES,
        )

    def _write(self, work):
        self.tries += 1
        if error := self.refuses(work):
            raise error
        self.written.append(work)

    def add(self, subject, name, work=None):
        return self.backlog.add(subject, name, work or f"{subject}{name}", 0, None)


@virtual
async def test_a_subjects_writes_land_in_order_and_one_that_fails_holds_up_no_other(caplog):
    disk = Disk()
    errors = {"a1": OSError("Full."), "b1": OSError("Full."), "c1": Rejected("Not valid.")}
    disk.refuses = errors.get
    for subject in "abc":
        disk.add(subject, "1"), disk.add(subject, "2")
    disk.add("a", "1", "second a1")  # the first is under way
    await asyncio.sleep(1)
    disk.add("a", "1", "third a1"), disk.add("a", "2", "newer a2")
    del errors["b1"]
    await asyncio.sleep(5)
    assert disk.written == ["c2", "b1", "b2"] and "A write of c (1) is given up. Not valid." in caplog.text
    del errors["a1"]
    assert await disk.backlog.flush() and disk.written[3:] == ["a1", "newer a2", "third a1"]


@virtual
async def test_a_backlog_is_bounded_in_size_and_in_tries_and_names_what_is_lost(caplog):
    disk = Disk(most=100)
    disk.refuses = lambda work: OSError("Full.")
    *_, last = [disk.add(f"call {number}", "1") for number in range(101)]
    with pytest.raises(StoreError, match="Too much"):
        await last
    await asyncio.sleep(10)
    assert disk.backlog.is_crowded and disk.tries < 100 + 25
    await disk.backlog.aclose()
    assert "A write of call 100 is lost" in caplog.text
    assert "never landed, of: call 0, call 1," in caplog.text and "and 80 more. Full." in caplog.text


@pytest.mark.parametrize("after_commit", [False, True])
@pytest.mark.parametrize("is_stored_at_first", [False, True])
@virtual
async def test_a_call_that_ends_while_the_disk_is_full_is_written_once_there_is_room(
    is_stored_at_first, after_commit
):
    async with open_database(None) as database:
        archive, journal = Archive(database, Project("shop")), Journal()
        keeping = asyncio.create_task(archive.keep("c1", "ada", journal, journal.record))
        if is_stored_at_first:
            journal.record(events.TurnEnded(0, "Hello.", "text"))
            await asyncio.sleep(2)
        with failing(database, after_commit=after_commit):
            for turn, text in enumerate(["4111 1111", "1111 1111", *["Anything else?"] * 1200], 1):
                journal.record(events.TurnEnded(turn, text, "text"))
                await asyncio.sleep(2 * (turn < 5))
            journal.record(events.CallEnded("Done."))
            await asyncio.wait_for(keeping, 5)
            await asyncio.sleep(20)
        await asyncio.sleep(2)
        stored = await archive.journal("c1")
        assert len(stored) == len(journal.events) and stored[-1] == journal.events[-1].to_json()
        assert "4111" not in "".join(stored) and (await archive.calls(1))[0].seconds > 0
        assert not database.failing or after_commit


@virtual
async def test_each_second_of_a_long_call_costs_only_its_own_events():
    class Watched(list):
        reads = 0

        def __getitem__(self, index):
            found = super().__getitem__(index)
            self.reads += len(found) if isinstance(index, slice) else 1
            return found

        def __iter__(self):
            self.reads += len(self)
            return super().__iter__()

    async with open_database(None) as database:
        journal, statements = Journal(), []
        journal._events = Watched([events.TurnEnded(1, "Hello.", "text")] * 2000)
        keeping = asyncio.create_task(Archive(database, Project("shop")).keep("c1", None, journal, print))
        await asyncio.sleep(2)
        journal.events.reads = 0
        event.listen(database._engine, "after_cursor_execute", lambda *_: statements.append(1))
        for turn in range(10):
            journal.record(events.TurnEnded(turn, "Hello.", "text"))
            await asyncio.sleep(1)
        keeping.cancel()
        assert journal.events.reads < 100 and 10 <= len(statements) < 50


@virtual
async def test_a_recording_is_whole_once_the_disk_has_room_and_a_card_in_it_is_silenced(
    tmp_path, monkeypatch
):
    def write_unless_full(*arguments, write=recordings._WavFile.write):
        if is_full:
            raise OSError("No space left on device")
        write(*arguments)

    monkeypatch.setattr(recordings._WavFile, "write", write_unless_full)
    all_recordings, bus, journal, errors = recordings.Recordings(), Bus(), Journal(), []
    recording = asyncio.create_task(all_recordings.record(tmp_path / "c.wav", bus, journal, errors.append))
    for second in range(12):
        is_full = second >= 3
        if second == 6:
            journal.record(events.SpeechStarted(revision=1, since=6.0))
        if second == 8:
            journal.record(events.TurnEnded(1, "4111 1111 1111 1111", "speech"))
        await asyncio.sleep(0.5)
        bus.caller.publish(Frame(np.full(CALLER_RATE, 0.5, np.float32), second))
        await asyncio.sleep(0.5)
    journal.record(events.CallEnded("Done."))
    await asyncio.wait_for(recording, 10)
    is_full = False
    await all_recordings.aclose()
    heard = recordings.read_caller(tmp_path / "c.wav")
    assert [second for second in range(12) if not heard[int((second + 0.8) * CALLER_RATE)]] == [5, 6, 7]
    assert [str(error) for error in errors] == ["No space left on device"]
    with wave.open(str(tmp_path / "c.wav")) as wav:
        assert (wav.getnchannels(), wav.getframerate()) == (2, CALLER_RATE)
