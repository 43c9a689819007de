"""The tables as they are today. Any change needs a migration, and a new `FORMAT_VERSION`."""

from sqlalchemy import JSON, Boolean, Column, Dialect, Double, Index, Integer, MetaData, String, Table, Text
from sqlalchemy.types import TypeDecorator

from voice_server.plain_text import without_surrogates

FORMAT_VERSION = "2"  # the newest migration's revision


class AnyText(TypeDecorator[str]):
    """A text column that replaces lone surrogates and NUL, which a model may write and a database refuses."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and without_surrogates(value).replace("\0", "\ufffd")


metadata = MetaData()

calls = Table(
    "calls",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("agent", AnyText, nullable=False),
    Column("caller", AnyText),
    Column("started", Double, nullable=False, index=True),
    Column("ended", Double),
    Column("seen", Double, nullable=False, index=True),  # when it was last written
    Column("report", JSON),
    Column("to_post", Boolean, index=True),  # null until there is a report
    Column("maker", AnyText),  # who may reach it through the routes
    Column("awaits_tasks", Boolean, index=True),  # its report does, and is not posted yet
    Column("post_tries", Integer),  # those that have failed; null if none has
    Column("post_due", Double),  # when the webhook is tried next
)

# Each table's `agent` is a project's id or, in a row of format 1, may be the name that it had then.
projects = Table(
    "projects",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("file", AnyText, nullable=False),  # this and the rest are as at its last start
    Column("mount", AnyText, nullable=False),
    Column("host", AnyText, nullable=False),
    Column("digest", String(64), nullable=False),
    Column("has_id_file", Boolean, nullable=False),
)

files = Table(
    "files",
    metadata,
    Column("node", String(32), primary_key=True),
    Column("path", String(100), primary_key=True, index=True),  # within that node's data_dir
    Column("host", AnyText, nullable=False),
    Column("agent", AnyText, nullable=False),
    Column("owner", String(64), index=True),  # of a folder; null for a recording
    Column("caller", AnyText),
    Column("call_id", String(32), index=True),
    Column("metadata", JSON),  # of that caller
    Column("seen", Double, nullable=False),
    Column("to_delete", Boolean, nullable=False, index=True),
)

events = Table(
    "events",
    metadata,
    Column("call_id", String(32), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("json", AnyText, nullable=False),
)

workers = Table(
    "workers",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("seen", Double, nullable=False),
)

claims = Table(
    "claims",
    metadata,
    Column("name", String(100), primary_key=True),
    Column("value", AnyText, nullable=False),
    Column("until", Double, nullable=False, index=True),
)

tasks = Table(
    "tasks",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("agent", AnyText, nullable=False),
    Column("worker", String(32), nullable=False),
    Column("caller", AnyText),
    Column("call_id", String(32)),
    Column("origin", JSON, nullable=False),
    Column("request", AnyText, nullable=False),
    Column("status", String(16), nullable=False),
    Column("result", AnyText, nullable=False),
    Column("entries", JSON, nullable=False),
    Column("waiting", JSON, nullable=False),
    Column("steps", Integer, nullable=False),
    Column("created", Double, nullable=False),
    Column("finished", Double, index=True),
    Column("delivery", String(16), nullable=False),
    Column("post_tries", Integer),  # this and the next are as for calls
    Column("post_due", Double),
    Index("ix_tasks_delivery", "delivery", "agent"),
)

timers = Table(
    "timers",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("agent", AnyText, nullable=False),
    Column("worker", String(32), nullable=False),
    Column("caller", AnyText),
    Column("call_id", String(32)),
    Column("origin", JSON, nullable=False),
    Column("due", Double, nullable=False),
    Column("text", AnyText, nullable=False),
    Column("wakes_reasoner", Boolean, nullable=False),
)

actions = Table(
    "actions",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("task_id", String(32), nullable=False, index=True),
    Column("tool_call_id", AnyText, nullable=False),
    Column("tool", AnyText, nullable=False),
    Column("arguments", AnyText, nullable=False),
    Column("question", AnyText),
    Column("consent", String(16)),
    Column("review", JSON),
    Column("outcome", String(16), nullable=False, index=True),
    Column("result", AnyText, nullable=False),
    Column("started", Double, nullable=False, index=True),
    Column("ended", Double),
)
