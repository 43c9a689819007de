"""The load and health of one process, and of a whole server that has several."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Status:
    """What a process or a server is doing now."""

    live: Sequence[str]  # the ids of its calls
    limit: int  # 0 while it is loading or draining
    degraded: Sequence[str]
    pending: int = 0  # of its calls, the offers that have not connected, and so hold no slot

    @classmethod
    def total(cls, parts: Sequence["Status"]) -> "Status":
        return cls(
            [call for part in parts for call in part.live],
            sum(part.limit for part in parts),
            list(dict.fromkeys(name for part in parts for name in part.degraded)),
            sum(part.pending for part in parts),
        )


class OtherWorkers(Protocol):
    """The other processes that serve the same port."""

    tags: list[str]

    async def statuses(self) -> dict[str, Status]:
        """Return the status of each that answers, by its tag."""

    async def spend_offer(self, address: str) -> bool | None:
        """Return whether a client may make another offer, or None if this process is to count it."""
