"""`voice-server export`, `voice-server forget` and `voice-server audit`."""

import asyncio
import csv
import io
import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import select

from voice_server.cli.printing import write_private
from voice_server.cli.projects import chosen_project, project_holding
from voice_server.errors import VoiceServerError
from voice_server.journal.accounts import transcript_of
from voice_server.journal.reading import read_journal
from voice_server.json_input import parse_object
from voice_server.plain_text import cell
from voice_server.server.forgetting import forget, possible_ids, pseudonyms_in_use, stored_ids
from voice_server.settings import Settings
from voice_server.store.archive import Archive
from voice_server.store.database import Database, open_existing
from voice_server.store.forgetting import Forgotten, of_one_tenant, rows_about
from voice_server.store.ledger import latest_actions
from voice_server.store.projects import OWNED, Project
from voice_server.store.reports import SEALED
from voice_server.store.schema import calls

SPEAKERS = {"user": "Caller", "assistant": "Agent"}


class _StoredCaller(NamedTuple):
    project: Project | None
    ids: list[str]
    needs_key: bool  # whether they may be stored under a pseudonym, which only the same key finds


def export_calls(
    settings: Settings, out: Path | None, kind: str | None, caller: str | None, metadata: str | None
) -> None:
    """Write the ended calls as JSON or CSV, to a private file or to standard output."""
    kind = (kind or (out.suffix[1:] if out else "") or "json").lower()
    if kind not in ("json", "csv"):
        raise VoiceServerError(f"The format must be json or csv, not {kind!r}.")
    reports = asyncio.run(_reports(settings, caller, _parsed(metadata)))
    text = _as_csv(reports) if kind == "csv" else json.dumps(reports, indent=1) + "\n"
    if not out:
        sys.stdout.write(text)
        return
    try:
        # Spreadsheets need the mark to read accents.
        write_private(out, text.encode("utf-8-sig" if kind == "csv" else "utf-8", errors="replace"))
    except OSError as error:
        raise VoiceServerError(f"Cannot write {out}: {error.strerror}.") from None
    print(f"Wrote {len(reports)} calls to {out}.")


def forget_calls(settings: Settings, call_id: str | None, caller: str | None, metadata: str | None) -> None:
    """Delete a call or a caller, and print what was deleted."""
    if bool(call_id) == bool(caller):
        raise VoiceServerError("Name either a call or a caller.")
    call_id = call_id and call_id.lower()

    async def run() -> Forgotten:
        async with open_existing(settings) as database:
            project = await _project_to_forget_in(database, settings, call_id, caller)
            if not project:
                return Forgotten(0, 0)
            return await forget(database, settings, project, call_id, caller, _parsed(metadata))

    if not (gone := asyncio.run(run())).calls + gone.others:
        raise VoiceServerError(
            f"No call is stored for {call_id or caller}. `voice-server export` lists them."
        )
    count = gone.calls
    calls_gone = (
        f"Deleted {count} call{'s' * (count != 1)}, and all that went with {'them' if count > 1 else 'it'}."
    )
    print(calls_gone if count else "Deleted the tasks, timers and files. No call was stored.")


def _parsed(metadata: str | None) -> dict[str, Any] | None:
    return None if metadata is None else parse_object(metadata, "text of --metadata")


async def _find_caller(database: Database, settings: Settings, caller: str) -> _StoredCaller:
    """Find the project that holds a caller, and the ids that they may be stored under there."""
    pseudonyms = await database.run(lambda connection: pseudonyms_in_use(connection, settings))
    candidates = [each for kind in possible_ids(caller, pseudonyms) for each in kind]
    project = await project_holding(database, settings, lambda table: rows_about(table, None, candidates))
    names = (project.id,) if project else ()
    ids = await database.run(lambda connection: stored_ids(connection, caller, names, pseudonyms))
    needs_key = bool(pseudonyms and any(each.startswith(pseudonyms.prefix) for each in ids))
    return _StoredCaller(project, ids, needs_key)


async def _project_to_forget_in(
    database: Database, settings: Settings, call_id: str | None, caller: str | None
) -> Project | None:
    if not caller:
        return await project_holding(database, settings, lambda table: rows_about(table, call_id, ()))
    found = await _find_caller(database, settings, caller)
    if not found.project and found.needs_key:
        raise VoiceServerError(
            f"No call is stored for {caller}, unless by a server with another pseudonym_key than this one."
        )
    return found.project


async def _reports(
    settings: Settings, caller: str | None, metadata: dict[str, Any] | None
) -> list[dict[str, Any]]:
    """Read the reports of the ended calls, or of one caller's, each with its transcript."""
    query = select(calls.c.report).where(calls.c.to_post.is_not(None)).order_by(calls.c.started)
    async with open_existing(settings) as database:
        if caller:
            project, ids, _ = await _find_caller(database, settings, caller)
            if not project:
                return []
            theirs = {table: rows_about(table, None, ids) & (table.c.agent == project.id) for table in OWNED}
            query = query.where((await database.run(lambda db: of_one_tenant(db, theirs, metadata)))[calls])
        elif project := await chosen_project(database, settings):
            query = query.where(calls.c.agent.in_(project.readable))
        reports = await database.run(lambda connection: list(connection.scalars(query)))
        for report in reports:
            journal, _ = read_journal(await Archive(database, project).journal(report["id"]) or [])
            report.pop(SEALED, None)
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


def print_audit(settings: Settings, count: int) -> None:
    """Print the newest `count` actions of the audit log as JSON Lines."""

    async def read() -> None:
        async with open_existing(settings) as database:
            project = await chosen_project(database, settings)
            for action in await latest_actions(database, count, project.readable if project else ()):
                print(json.dumps(vars(action)))

    asyncio.run(read())
