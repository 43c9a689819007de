"""A call's audio as a WAV file: the caller on the left, the agent on the right, from the call's time zero."""

import asyncio
import os
import struct
import wave
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from voice_server.audio.bus import Bus
from voice_server.audio.convert import Converter
from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, Samples, silence, to_pcm16
from voice_server.audio.tap import SETTLE_SECONDS, tapped
from voice_server.errors import StoreError, VoiceServerError
from voice_server.journal import events
from voice_server.journal.journal import Journal
from voice_server.journal.masking import CallCards
from voice_server.journal.pacing import PacedThread
from voice_server.store.backlog import Backlog

HEADER_BYTES, FRAME_BYTES = 44, 4
MOST_UNWRITTEN_BYTES = 256 * 2**20  # half of it holds 35 minutes of one call
PATIENCE = 2.0  # seconds for a write to land before the call is told that it has not
MARGIN = 0.3  # seconds, for sound that the detector had not yet called speech


def recording_path(data_dir: Path, call_id: str) -> Path:
    assert call_id.isalnum()
    return data_dir / "recordings" / f"{call_id}.wav"


class Recordings:
    """Records calls. What the disk will not take is kept in memory, and written when it does."""

    def __init__(self) -> None:
        self._thread = PacedThread("recordings")
        disk = self._disk = ThreadPoolExecutor(1, "recording files")  # so that one that hangs fills no pool
        self._backlog = Backlog[Callable[[], None]](
            lambda write: asyncio.get_running_loop().run_in_executor(disk, write), MOST_UNWRITTEN_BYTES
        )

    async def record(
        self, path: Path, bus: Bus, journal: Journal, report: Callable[[Exception], None]
    ) -> None:
        """Record a call until it ends, then silence any card number in it.

        The file is valid after each second, so a crash loses no more than that. `report` is given one error
        for each run of failures.
        """
        file, mixer, subject = _WavFile(path), _Mixer(), f"the recording {path.stem}"
        length, ended, failing = 0, False, False
        with tapped(bus) as take:
            while not ended:
                await journal.wait_for_end(1.0)
                ended = journal.ended
                pcm = await asyncio.to_thread(
                    mixer.mix, *take(journal.now() - (0 if ended else SETTLE_SECONDS))
                )
                offset, length = length, length + len(pcm)
                if self._backlog.is_crowded:  # that leaves a silence, and room to silence card numbers
                    self._backlog.note_loss(subject)
                    continue
                write = partial(file.write, offset, pcm)
                try:
                    await self._backlog.add(subject, f"audio at {offset}", write, len(pcm), PATIENCE)
                    failing = False
                except StoreError as error:
                    if not failing:
                        report(error)
                    failing = True
        await journal.wait_until_whole()
        if spans := await self._thread.run(partial(_spans_with_cards, journal.events)):
            # Once for what is on disk, whatever becomes of the rest, and once when the rest is too.
            for each in (f"the card numbers in {subject}", subject):
                with suppress(StoreError):
                    await self._backlog.add(each, "silence", partial(file.silence, spans), 0, PATIENCE)

    async def aclose(self) -> None:
        try:
            await self._backlog.aclose()
        finally:
            self._disk.shutdown(wait=False, cancel_futures=True)


def _spans_with_cards(journal: Sequence[events.Event]) -> list[tuple[float, float]]:
    """Return the start and end of each turn and each reply that held part of a card number."""
    if not (cards := CallCards(journal)).known:
        return []
    spans, turn_since, reply_since = [], None, 0.0
    for event in journal:
        match event:
            case events.SpeechStarted(since=since) if turn_since is None:
                turn_since = since
            case events.ReplyStarted():
                reply_since = event.at
            case events.ReplyEnded() if cards.mask_event(event) != event:
                spans.append((reply_since, event.at))
            case events.TurnEnded(source="speech") | events.TurnDropped() | events.CallEnded():
                if turn_since is not None and cards.mask_event(event) != event:
                    spans.append((turn_since, event.at))
                turn_since = None
    return spans


def read_caller(path: Path) -> Samples:
    """Return the caller's side of a recording."""
    try:
        with path.open("rb") as file, wave.open(file) as wav:
            data = wav.readframes(wav.getnframes())
    except (OSError, EOFError, wave.Error) as error:
        raise VoiceServerError(f"Cannot read the recording {path}: {error or 'it is empty'}.") from None
    return (np.frombuffer(data[: len(data) // 4 * 4], np.int16)[::2] / 32768).astype(np.float32)


class _Mixer:
    """Puts the two sides of a call side by side, at the caller's rate."""

    def __init__(self) -> None:
        self._converter, self._agent = Converter(CALLER_RATE), silence(0)
        self._caller = silence(0)  # that waits for the converter to let the agent's last samples go

    def mix(self, caller: Samples, agent: Samples) -> bytes:
        caller = np.concatenate([self._caller, caller])
        agent = np.concatenate([self._agent, self._converter.convert(agent, AGENT_RATE)])
        both = min(len(caller), len(agent))
        self._caller, self._agent = caller[both:], agent[both:]
        return to_pcm16(np.stack([caller[:both], agent[:both]], axis=1)).tobytes()


class _WavFile:
    """A stereo WAV file that is written at given places, which `wave` cannot do, so a write can be repeated.

    Once it has been deleted, as by `forget`, it is not made again.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._was_made = path, False

    def write(self, offset: int, pcm: bytes) -> None:
        if not self._was_made:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._path.touch(0o600)
            self._was_made = True
        with suppress(FileNotFoundError), self._path.open("r+b") as file:
            file.seek(HEADER_BYTES + offset)
            file.write(pcm)
            file.seek(0)
            file.write(_header(offset + len(pcm)))

    def silence(self, spans: Sequence[tuple[float, float]]) -> None:
        with suppress(FileNotFoundError), self._path.open("r+b") as file:
            size = file.seek(0, os.SEEK_END)
            for start, end in spans:
                first, last = (
                    min(HEADER_BYTES + FRAME_BYTES * max(round(seconds * CALLER_RATE), 0), size)
                    for seconds in (start - MARGIN, end + MARGIN)
                )
                file.seek(first)
                file.write(bytes(last - first))


def _header(data_bytes: int) -> bytes:
    form = struct.pack("<HHIIHH", 1, 2, CALLER_RATE, CALLER_RATE * FRAME_BYTES, FRAME_BYTES, 16)
    chunks = struct.pack("<4sI16s4sI", b"fmt ", len(form), form, b"data", data_bytes)
    return struct.pack("<4sI4s", b"RIFF", HEADER_BYTES - 8 + data_bytes, b"WAVE") + chunks
