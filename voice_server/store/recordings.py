"""A call's audio as a WAV file: the caller on the left, the agent on the right, from the call's time zero."""

import asyncio
import os
import wave
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from voice_server.audio.bus import Bus
from voice_server.audio.convert import Converter
from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, Samples, silence, to_pcm16
from voice_server.audio.tap import SETTLE_SECONDS, tapped
from voice_server.errors import VoiceServerError
from voice_server.journal import events
from voice_server.journal.journal import Journal
from voice_server.journal.masking import CallCards

HEADER_BYTES = 44
MARGIN = 0.3  # seconds, for sound that the detector had not yet called speech


def recording_path(data_dir: Path, call_id: str) -> Path:
    assert call_id.isalnum()
    return data_dir / "recordings" / f"{call_id}.wav"


async def record(path: Path, bus: Bus, journal: Journal) -> None:
    """Record a call until it ends, then silence any card number in it.

    The file is valid after each second, so a crash loses no more than that.
    """
    writer = _WavWriter(path)
    try:
        with tapped(bus) as take:
            ended = False
            while not ended:
                await journal.wait_for_end(1.0)
                ended = journal.ended
                await asyncio.to_thread(writer.add, *take(journal.now() - (0 if ended else SETTLE_SECONDS)))
    finally:
        await asyncio.to_thread(writer.close)
    await journal.wait_until_whole()
    await asyncio.to_thread(_silence_cards, path, journal.events)


def _silence_cards(path: Path, journal: Sequence[events.Event]) -> None:
    """Silence both sides of each turn and each reply that held part of a card number."""
    if not (cards := CallCards(journal)).known:
        return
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
    with suppress(FileNotFoundError):
        audio = np.memmap(path, np.int16, "r+", HEADER_BYTES).reshape(-1, 2)
        for start, end in spans:
            audio[max(round((start - MARGIN) * CALLER_RATE), 0) : round((end + MARGIN) * CALLER_RATE)] = 0


def read_caller(path: Path) -> Samples:
    """Return the caller's side of a recording."""
    try:
        with path.open("rb") as file, wave.open(file) as wav:
            data = wav.readframes(wav.getnframes())
    except (OSError, EOFError, wave.Error) as error:
        raise VoiceServerError(f"Cannot read the recording {path}: {error or 'it is empty'}.") from None
    return (np.frombuffer(data[: len(data) // 4 * 4], np.int16)[::2] / 32768).astype(np.float32)


class _WavWriter:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._converter, self._agent = Converter(CALLER_RATE), silence(0)
        self._caller = silence(0)  # that waits for the converter to let the agent's last samples go
        self._open: tuple[BinaryIO, wave.Wave_write] | None = None

    def add(self, caller: Samples, agent: Samples) -> None:
        self._caller = np.concatenate([self._caller, caller])
        self._agent = np.concatenate([self._agent, self._converter.convert(agent, AGENT_RATE)])
        both = min(len(self._caller), len(self._agent))
        file, wav = self._open = self._open or self._create()
        wav.writeframes(to_pcm16(np.stack([self._caller[:both], self._agent[:both]], axis=1)).tobytes())
        file.flush()
        self._caller, self._agent = self._caller[both:], self._agent[both:]

    def close(self) -> None:
        if self._open:
            with self._open[0]:
                self._open[1].close()

    def _create(self) -> tuple[BinaryIO, wave.Wave_write]:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        file = os.fdopen(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
        wav = wave.open(file, "wb")  # noqa: SIM115
        wav.setparams((2, 2, CALLER_RATE, 0, "NONE", ""))
        return file, wav
