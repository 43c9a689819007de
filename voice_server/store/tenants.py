"""Tells apart the callers of one project who have the same id and other metadata, as two tenants' may."""

import json
from collections.abc import Mapping
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, select

from voice_server.errors import VoiceServerError
from voice_server.store.records import lasting_metadata, metadata_of
from voice_server.store.schema import calls, files

Choice = Mapping[Table, ColumnElement[bool]]  # some rows of each table that a project owns


def of_one_tenant(connection: Connection, chosen: Choice, wanted: Mapping[str, Any] | None) -> Choice:
    """Without the rows whose metadata contradicts `wanted`. With None, all of them must agree."""
    found = {table: _metadata_by_row(connection, table, rows) for table, rows in chosen.items()}
    if wanted is None:
        _refuse_several([own for rows in found.values() for own in rows.values()])
        return chosen
    wanted = lasting_metadata(wanted)
    others = {
        table: [key for key, own in rows.items() if any(own.get(k, v) != v for k, v in wanted.items())]
        for table, rows in found.items()
    }
    narrowed = {table: chosen[table] & _key_of(table).not_in(others[table]) for table in chosen}
    return narrowed | {
        files: narrowed[files] & (files.c.call_id.is_(None) | files.c.call_id.not_in(others[calls]))
    }


def _key_of(table: Table) -> ColumnElement[str]:
    return files.c.path if table is files else table.c.id


def _metadata_by_row(
    connection: Connection, table: Table, rows: ColumnElement[bool]
) -> dict[str, dict[str, Any]]:
    """Picked out here, since PostgreSQL refuses to look into JSON that holds a NUL."""
    column = calls.c.report if table is calls else files.c.metadata if table is files else table.c.origin
    found = {}
    for key, value in connection.execute(select(_key_of(table), column).where(rows)):
        own = (value or {}).get("metadata", {}) if table is calls else value or {}
        found[key] = lasting_metadata(own) if table in (calls, files) else metadata_of(own)
    return found


def _refuse_several(all_metadata: list[dict[str, Any]]) -> None:
    values: dict[str, set[str]] = {}
    for own in all_metadata:
        for key, value in own.items():
            values.setdefault(key, set()).add(json.dumps({key: value}, ensure_ascii=False))
    if choices := [each for seen in values.values() if len(seen) > 1 for each in sorted(seen)[:4]]:
        raise VoiceServerError(
            "That id is stored with different metadata, so it may be several people's. Nothing was done. "
            f"Give the metadata of one, such as {' or '.join(choices[:8])}, or {{}} for all of them."
        )
