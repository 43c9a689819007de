"""Projects, the files that each machine holds, who made a call, and when a webhook's messages are due."""

from alembic import op
from sqlalchemy import JSON, Boolean, Column, Double, Integer, String, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("calls", Column("maker", Text))
    op.add_column("calls", Column("awaits_tasks", Boolean))
    op.create_index("ix_calls_awaits_tasks", "calls", ["awaits_tasks"])
    op.create_index("ix_calls_seen", "calls", ["seen"])
    op.create_index("ix_tasks_finished", "tasks", ["finished"])
    for table in ("calls", "tasks"):
        op.add_column(table, Column("post_tries", Integer))
        op.add_column(table, Column("post_due", Double))
    op.create_table(
        "projects",
        Column("id", Text, primary_key=True),
        Column("file", Text, nullable=False),
        Column("mount", Text, nullable=False),
        Column("host", Text, nullable=False),
        Column("digest", String(64), nullable=False),
        Column("has_id_file", Boolean, nullable=False),
    )
    op.create_table(
        "files",
        Column("node", String(32), primary_key=True),
        Column("path", String(100), primary_key=True, index=True),
        Column("host", Text, nullable=False),
        Column("agent", Text, nullable=False),
        Column("owner", String(64), index=True),
        Column("caller", Text),
        Column("call_id", String(32), index=True),
        Column("metadata", JSON),
        Column("seen", Double, nullable=False),
        Column("to_delete", Boolean, nullable=False, index=True),
    )
