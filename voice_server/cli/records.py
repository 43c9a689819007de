"""`voice-server export` and `voice-server forget`."""

import asyncio
import csv
import io
import json
import os
import sys
from pathlib import Path
from typing import Any

from sqlalchemy import select

from voice_server.call.numbers import NUMBER, phone_caller, plain_number
from voice_server.errors import VoiceServerError
from voice_server.journal.accounts import transcript_of
from voice_server.journal.reading import read_journal
from voice_server.plain_text import cell
from voice_server.settings import Settings
from voice_server.store import forgetting
from voice_server.store.archive import Archive
from voice_server.store.database import open_existing
from voice_server.store.schema import calls

SPEAKERS = {"user": "Caller", "assistant": "Agent"}


def export_calls(settings: Settings, out: Path | None, kind: str | None, caller: str | None) -> None:
    kind = (kind or (out.suffix[1:] if out else "") or "json").lower()
    if kind not in ("json", "csv"):
        raise VoiceServerError(f"The format must be json or csv, not {kind!r}.")
    reports = asyncio.run(_reports(settings, caller and _caller_id(caller)))
    text = _as_csv(reports) if kind == "csv" else json.dumps(reports, indent=1) + "\n"
    if not out:
        sys.stdout.write(text)
        return
    try:
        descriptor = os.open(out, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        # Spreadsheets need the mark to read accents.
        with os.fdopen(
            descriptor, "w", encoding="utf-8-sig" if kind == "csv" else "utf-8", newline=""
        ) as file:
            file.write(text)
    except OSError as error:
        raise VoiceServerError(f"Cannot write {out}: {error.strerror}.") from None
    print(f"Wrote {len(reports)} calls to {out}.")


def forget_calls(settings: Settings, call_id: str | None, caller: str | None) -> None:
    async def forget() -> int:
        async with open_existing(settings) as database:
            whom = {"call_id": call_id and call_id.lower(), "caller": caller and _caller_id(caller)}
            return await forgetting.forget(database, settings.data_dir, **whom)

    if not (count := asyncio.run(forget())):
        raise VoiceServerError(
            f"No call is stored for {call_id or caller}. `voice-server export` lists them."
        )
    print(
        f"Deleted {count} call{'s' * (count != 1)}, and all that went with {'them' if count > 1 else 'it'}."
    )


def _caller_id(given: str) -> str:
    """A phone number, with its plus, or a sip: address stands for its caller."""
    number = plain_number(given)
    if given.startswith("sip:"):
        return phone_caller(given) or given
    return (number.startswith("+") and NUMBER.fullmatch(number) and phone_caller(number)) or given


async def _reports(settings: Settings, caller: str | None) -> list[dict[str, Any]]:
    query = select(calls.c.report).where(calls.c.to_post.is_not(None)).order_by(calls.c.started)
    query = query.filter_by(caller=caller) if caller else query
    async with open_existing(settings) as database:
        reports = await database.run(lambda connection: list(connection.scalars(query)))
        for report in reports:
            journal, _ = read_journal(await Archive(database, "").journal(report["id"]) or [])
            report["transcript"] = transcript_of(journal)
    return reports


def _as_csv(reports: list[dict[str, Any]]) -> str:
    rows = []
    for report in reports:
        row = {name: value for name, value in report.items() if name not in ("fields", "metadata")}
        row["transcript"] = "\n".join(
            f"{SPEAKERS[line['role']]}: {line['content']}" for line in row["transcript"]
        )
        rows.append(
            row | {f"{group}.{k}": v for group in ("fields", "metadata") for k, v in report[group].items()}
        )
    names = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.writer(text := io.StringIO())
    table: list[list[Any]] = [names, *([row.get(name) for name in names] for row in rows)]
    for values in table:
        writer.writerow(cell(json.dumps(v) if isinstance(v, dict | list) else v) for v in values)
    return text.getvalue()
