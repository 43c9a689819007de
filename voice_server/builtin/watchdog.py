"""Decides when a sandbox has gone over a limit."""

import math
import time
from dataclasses import dataclass, fields

from voice_server.builtin.usage import Meter

MB = 2**20
OWN_PROCESSES = 2  # init and the shell


@dataclass(frozen=True)
class Limits:
    """What one shell may use."""

    seconds: float
    memory_mb: int
    processes: int
    disk_mb: int
    output_characters: int

    def __post_init__(self) -> None:
        for field in fields(self):
            value, kind = getattr(self, field.name), "number" if field.type is float else "whole number"
            if not isinstance(value, int | field.type) or not 0 < value < math.inf:
                raise ValueError(f"sandbox: {field.name} must be a {kind} above 0, not {value!r}")


class Watchdog:
    """The checks of one sandbox against its limits.

    Each returns the limit that was passed, in words, or None.
    """

    def __init__(self, meter: Meter, limits: Limits, disk_at_start: int) -> None:
        self._meter = meter
        self._limits = limits
        self._disk = limits.disk_mb * MB
        if disk_at_start > self._disk:  # it must still be possible to delete things
            self._disk = disk_at_start + MB // 16
        self._deadline = math.inf
        self._ticks: int | None = None

    def renew(self) -> None:
        """Restart the time limit, for a new command."""
        self._deadline, self._ticks = time.monotonic() + self._limits.seconds, None

    @property
    def overdue(self) -> bool:
        return time.monotonic() > self._deadline

    @property
    def time_limit(self) -> str:
        return f"the time limit of {self._limits.seconds:g} seconds"

    def check_processes(self) -> str | None:
        most = self._limits.processes + OWN_PROCESSES
        usage = self._meter.processes(most)
        if usage.threads > most:
            return f"the limit of {self._limits.processes} processes and threads"
        if usage.memory > self._limits.memory_mb * MB:
            return f"the memory limit of {self._limits.memory_mb} MB"
        if self.overdue:  # only a waiting shell may outlast its last command's time
            before, self._ticks = self._ticks, usage.cpu_ticks
            if usage.threads > OWN_PROCESSES or before not in (None, usage.cpu_ticks):
                return self.time_limit
        return None

    def check_disk(self) -> str | None:
        if self._meter.disk(self._disk) > self._disk:
            return f"the disk limit of {self._limits.disk_mb} MB"
        return None
