"""Reads a stored journal a page at a time, so that no other read waits for all of it."""

from voice_server.store.archive import Archive


async def stored_lines(archive: Archive, call_id: str) -> list[str]:
    """Return each of a call's events as JSON."""
    lines: list[str] = []
    first = 0
    while page := await archive.page(call_id, first):
        lines += page.lines
        first = page.next_number
    return lines
