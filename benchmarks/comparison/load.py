"""Holds a number of calls to a server that uses the stand-ins, and measures how well it serves them."""

import asyncio
import statistics
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import httpx2
import psutil

from voice_server.audio.frames import FRAME_SECONDS
from voice_server.errors import VoiceServerError

from ..latency import script
from ..latency.clips import Clip
from ..latency.measured_line import LATE_SECONDS, late_frames
from .repeating_caller import CYCLE_SECONDS, EncodedCycle, RepeatingCaller
from .stand_ins import StandIns

SETTLING_SECONDS, MEASURED_SECONDS = 4, 2 * CYCLE_SECONDS
MOST_LATE, LEAST_ANSWERED = 0.001, 0.95
LONGEST_GAP_SECONDS = 3
BUSY_CALLERS = 0.7  # of a core: beyond it, the callers may be what makes frames late
OFFER_SECONDS = 15


@dataclass(frozen=True)
class Load:
    """What a number of calls at once heard and cost. The server's cost is known only with its process id."""

    calls: int
    late: float  # the share of frames that were late or never came
    answered: float  # the share of turns, within `LONGEST_GAP_SECONDS`
    gap_ms: float | None  # the median
    callers_cores: float
    cores_a_call: float | None = None
    megabytes_a_call: float | None = None
    error: str = ""  # why a call could not be placed

    @property
    def is_served(self) -> bool:
        """A server that answers late or never still sends silence on time, so replies count too."""
        return not self.error and self.late < MOST_LATE and self.answered >= LEAST_ANSWERED

    def __str__(self) -> str:
        text = (
            f"{self.calls} calls: {self.late:.3%} late frames, {self.answered:.0%} of turns answered in time"
        )
        if self.gap_ms is not None:
            text += f", gap p50 {self.gap_ms:.0f} ms"
        if self.cores_a_call is not None:
            text += f"; {self.cores_a_call:.1%} of a core and {self.megabytes_a_call:.1f} MB a call"
        text += f". The callers and stand-ins used {self.callers_cores:.0%} of a core"
        if self.callers_cores > BUSY_CALLERS:
            text += ", so they may be the limit"
        return f"{text}. {self.error}".strip()


async def measure_load(url: str, pid: int | None, calls: int, clip: Clip, stand_ins: StandIns) -> Load:
    """Place `calls` calls evenly over a cycle, so that their turns are spread, and measure them together."""
    cycle, turns, errors = EncodedCycle.of(clip), count(), list[str]()

    def on_say(clip: Clip, began: float) -> None:
        stand_ins.utterances.add(clip, began)
        stand_ins.chat.reply = script.reply_to(str(next(turns)))

    async def call(place: int) -> None:
        await asyncio.sleep(CYCLE_SECONDS * place / calls)
        try:
            async with callers[place].calling(http, url):
                await dialled.wait()
                await over.wait()
        except VoiceServerError as error:
            errors.append(str(error))
            await dialled.wait()

    callers = [RepeatingCaller(cycle, on_say) for _ in range(calls)]
    dialled, over, idle = asyncio.Barrier(calls + 1), asyncio.Event(), _usage(pid)
    async with (
        httpx2.AsyncClient(trust_env=False, timeout=OFFER_SECONDS) as http,
        asyncio.TaskGroup() as group,
    ):
        for place in range(calls):
            group.create_task(call(place))
        await dialled.wait()
        await asyncio.sleep(SETTLING_SECONDS)
        for caller in callers:
            caller.arrivals.clear()
            caller.gaps.clear()
        before, own, began = _usage(pid), time.process_time(), time.perf_counter()
        await asyncio.sleep(MEASURED_SECONDS)
        seconds, own, after = time.perf_counter() - began, time.process_time() - own, _usage(pid)
        late = sum(late_share(caller.arrivals, seconds) for caller in callers) / calls
        gaps = [gap for caller in callers for gap in caller.gaps]
        over.set()
    answered = [gap for gap in gaps if gap is not None]
    return Load(
        calls,
        late,
        sum(gap <= LONGEST_GAP_SECONDS for gap in answered) / max(len(gaps), 1),
        1000 * statistics.median(answered) if answered else None,
        own / seconds,
        (after[0] - before[0]) / seconds / calls if before and after else None,
        (after[1] - idle[1]) / calls if idle and after else None,
        errors[0] if errors else "",
    )


def late_share(arrivals: list[float], seconds: float) -> float:
    """Return the share of a period's frames that came late or not at all."""
    missing = max((seconds - LATE_SECONDS) / FRAME_SECONDS - len(arrivals), 0)
    return (late_frames(arrivals) + missing) * FRAME_SECONDS / seconds


def _usage(pid: int | None) -> tuple[float, float] | None:
    """Return the processor seconds and resident megabytes of a process and its children, if it runs."""
    with suppress(psutil.NoSuchProcess):
        if pid is not None:
            processes = [parent := psutil.Process(pid), *parent.children(recursive=True)]
            seconds = sum(sum(process.cpu_times()[:2]) for process in processes)
            return seconds, sum(process.memory_info().rss for process in processes) / 2**20
    return None
