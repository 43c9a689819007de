"""Reads a stored journal a page at a time, so that no other read waits for all of it."""

from voice_server.store.archive import Archive

PAGE_EVENTS = 500


async def stored_lines(archive: Archive, call_id: str) -> list[str]:
    """Return each of a call's events as JSON."""
    lines: list[str] = []
    while page := await archive.journal(call_id, len(lines), PAGE_EVENTS):
        lines += page
    return lines
