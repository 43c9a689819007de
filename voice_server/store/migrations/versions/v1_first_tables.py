"""Calls, journals, tasks, timers, claims and the audit log."""

from typing import Any

from alembic import op
from sqlalchemy import JSON, Boolean, Column, Double, Integer, String, Text

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "calls",
        _id(),
        Column("agent", Text, nullable=False),
        Column("caller", Text),
        Column("started", Double, nullable=False, index=True),
        Column("ended", Double),
        Column("seen", Double, nullable=False),
        Column("report", JSON),
        Column("to_post", Boolean, index=True),
    )
    op.create_table(
        "events",
        Column("call_id", String(32), primary_key=True),
        Column("number", Integer, primary_key=True),
        Column("json", Text, nullable=False),
    )
    op.create_table("workers", _id(), Column("seen", Double, nullable=False))
    op.create_table(
        "claims",
        Column("name", String(100), primary_key=True),
        Column("value", Text, nullable=False),
        Column("until", Double, nullable=False, index=True),
    )
    op.create_table(
        "tasks",
        *_owned(),
        Column("request", Text, nullable=False),
        Column("status", String(16), nullable=False),
        Column("result", Text, nullable=False),
        Column("entries", JSON, nullable=False),
        Column("waiting", JSON, nullable=False),
        Column("steps", Integer, nullable=False),
        Column("created", Double, nullable=False),
        Column("finished", Double),
        Column("delivery", String(16), nullable=False),
    )
    op.create_index("ix_tasks_delivery", "tasks", ["delivery", "agent"])
    op.create_table(
        "timers",
        *_owned(),
        Column("due", Double, nullable=False),
        Column("text", Text, nullable=False),
        Column("wakes_reasoner", Boolean, nullable=False),
    )
    op.create_table(
        "actions",
        _id(),
        Column("task_id", String(32), nullable=False, index=True),
        Column("tool_call_id", Text, nullable=False),
        Column("tool", Text, nullable=False),
        Column("arguments", Text, nullable=False),
        Column("question", Text),
        Column("consent", String(16)),
        Column("review", JSON),
        Column("outcome", String(16), nullable=False, index=True),
        Column("result", Text, nullable=False),
        Column("started", Double, nullable=False, index=True),
        Column("ended", Double),
    )


def _id() -> Column[str]:
    return Column("id", String(32), primary_key=True)


def _owned() -> list[Column[Any]]:
    return [
        _id(),
        Column("agent", Text, nullable=False),
        Column("worker", String(32), nullable=False),
        Column("caller", Text),
        Column("call_id", String(32)),
        Column("origin", JSON, nullable=False),
    ]
