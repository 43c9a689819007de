"""Bounds what aiortc holds of data channels' unfinished messages. It ignores the limits that it announces."""

from collections.abc import Callable

from aiortc import RTCSctpTransport
from aiortc.rtcsctptransport import DataChunk

MOST_CHUNKS = 1200  # more than fills the window that it announces; it looks through all for each new one
MOST_CHANNELS = 64


def limit_reassembly(sctp: RTCSctpTransport, on_excess: Callable[[str], None]) -> None:
    """Pass over any data that is past a limit, and call `on_excess` with the reason to end the call."""
    receive, streams = sctp._receive_data_chunk, sctp._inbound_streams

    async def receive_within_limits(chunk: DataChunk) -> None:
        if len(streams) >= MOST_CHANNELS and chunk.stream_id not in streams:
            on_excess(f"The client opened more than {MOST_CHANNELS} data channels.")
        elif sum(len(stream.reassembly) for stream in streams.values()) >= MOST_CHUNKS:
            on_excess("The client sent a message far larger than the data channel takes.")
        else:
            await receive(chunk)

    sctp._receive_data_chunk = receive_within_limits  # type: ignore[method-assign]
