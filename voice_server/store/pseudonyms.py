"""Pseudonyms for phone callers' ids. They are keyed, since a plain hash of a number is soon reversed."""

import hmac
import logging
import re
import secrets
from dataclasses import dataclass, field

from filelock import FileLock
from platformdirs import user_config_path
from sqlalchemy import Connection, select, update

from voice_server.settings import Settings
from voice_server.store.schema import calls, tasks, timers

log = logging.getLogger("voice_server")

PREFIX = "pseudonym:"
PHONE_ID = re.compile(r"phone:.*|sip:.*|\+[\d\s().-]+|[\d\s().-]{7,20}")


@dataclass(frozen=True)
class Pseudonyms:
    """Turns ids into pseudonyms with one secret key."""

    key: bytes = field(repr=False)

    @classmethod
    def from_settings(cls, settings: Settings) -> "Pseudonyms":
        """Use `pseudonym_key`, or else a key file in the user's configuration folder.

        The key is kept apart from the store, or a copy of the store would hold it.
        """
        if settings.pseudonym_key:
            return cls(settings.pseudonym_key.get_secret_value().strip().encode())
        path = user_config_path("voice-server") / "pseudonym.key"
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with FileLock(f"{path}.lock", mode=0o600):
                path.touch(0o600)
                if not path.read_bytes().strip():
                    path.write_text(secrets.token_hex(32))
                return cls(path.read_bytes().strip())
        except OSError as error:
            log.warning("Set pseudonym_key, or forget will not find callers by number: %s", error)
            return cls(secrets.token_bytes(32))

    @property
    def prefix(self) -> str:
        """The start of each pseudonym, which shows the key that made it."""
        return f"{PREFIX}{hmac.digest(self.key, b'', 'sha256').hex()[:6]}:"

    def of(self, name: str) -> str:
        return self.prefix + hmac.digest(self.key, name.encode(errors="replace"), "sha256").hex()[:32]

    def of_caller(self, caller: str | None) -> str | None:
        """Return a pseudonym for an id that may be a phone number, and any other id unchanged."""
        return self.of(caller) if caller and PHONE_ID.fullmatch(caller) else caller

    def replace_stored_ids(self, connection: Connection, names: tuple[str, ...]) -> None:
        """Replace the plain ids that format 1 kept for these projects even when it stored no words.

        A task or a timer that can go on keeps its plain id, which it needs.
        """
        wordless = {calls: calls.c.agent.in_(names)} | {
            table: table.c.agent.in_(names) & (words == "")
            for table, words in ((tasks, tasks.c.request), (timers, timers.c.text))
        }
        for table, rows in wordless.items():
            plain = select(table.c.caller).distinct().where(rows, ~table.c.caller.startswith(PREFIX))
            for caller in connection.scalars(plain).all():
                if (pseudonym := self.of_caller(caller)) == caller:
                    continue
                theirs = rows & (table.c.caller == caller)
                if table is calls:
                    reported = select(calls.c.id, calls.c.report).where(theirs, calls.c.to_post.is_(False))
                    for call_id, report in connection.execute(reported).all():
                        hidden = report | {"caller": pseudonym}
                        connection.execute(update(calls).filter_by(id=call_id).values(report=hidden))
                connection.execute(update(table).where(theirs).values(caller=pseudonym))
