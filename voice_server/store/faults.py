"""The ways in which the database fails, and which of them it is in now."""

import json
import logging
import sqlite3

from sqlalchemy.exc import DataError, DBAPIError, IntegrityError, StatementError

from voice_server.errors import StoreError

log = logging.getLogger("voice_server")
LOCK_NOT_AVAILABLE, CORRUPTED, PAST_A_LIMIT = "55P03", ("XX001", "XX002"), "54"  # PostgreSQL's codes


class DatabaseUnreachable(StoreError):
    """The database cannot be reached now, and may come back."""


class DatabaseBusy(StoreError):
    """Something else holds the database's lock, or too much is waiting for it."""


class Rejected(StoreError):
    """A transaction that would fail however often it was tried."""


class DatabaseDamaged(Rejected):
    """A page or a row cannot be read."""


def cause_of(error: Exception) -> str:
    """Return an error's message without its SQL statement, whose values are callers' words."""
    return str(error.orig if isinstance(error, StatementError) else error).partition("\n")[0]


def store_error(error: Exception) -> StoreError:
    """Return the kind of `StoreError` that an error of SQLAlchemy's, or of a stored value, amounts to."""
    cause = cause_of(error)
    if isinstance(error, json.JSONDecodeError | UnicodeDecodeError) or cause.startswith("Could not decode"):
        return DatabaseDamaged("The database is damaged: a row is not valid JSON or text")
    driver = error.orig if isinstance(error, DBAPIError) else None
    code, state = getattr(driver, "sqlite_errorcode", 0) & 0xFF, getattr(driver, "sqlstate", None) or ""
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or state in CORRUPTED:
        return DatabaseDamaged(f"The database is damaged: {cause}")
    if code == sqlite3.SQLITE_BUSY or state == LOCK_NOT_AVAILABLE:
        return DatabaseBusy(f"The database is busy: {cause}")
    if isinstance(error, DBAPIError) and error.connection_invalidated:
        return DatabaseUnreachable(f"The database cannot be used: {cause}")
    is_rejected = not driver or isinstance(error, IntegrityError | DataError) or state[:2] == PAST_A_LIMIT
    return (Rejected if is_rejected else StoreError)(f"The database failed: {cause}")


class Health:
    """The database's present fault, if it has one. It is logged when it begins and when it is over."""

    def __init__(self) -> None:
        self._fault: tuple[type[StoreError], str] | None = None
        self._damage = ""  # no later success shows that it has been mended

    @property
    def failing(self) -> bool:
        return bool(self._fault or self._damage)

    @property
    def public_cause(self) -> str:
        """The cause as anyone may read it. That of a failed connection is left out, since it names hosts."""
        is_public = self._fault and self._fault[0] is not DatabaseUnreachable
        return self._damage or (self._fault[1] if self._fault and is_public else "")

    def note_failure(self, error: StoreError) -> None:
        if isinstance(error, DatabaseDamaged) and not self._damage:
            self._damage = str(error)
            log.error("%s. What can be read is still used. Restore it from a backup.", error)
        elif not isinstance(error, Rejected):
            if not self._fault:
                log.warning("The store is failing. %s", error)
            self._fault = type(error), str(error)

    def note_write(self, *, added_rows: bool) -> None:
        """Note a transaction that had the write lock. Only new rows show that a full disk has room again."""
        if self._fault and (added_rows or self._fault[0] is not StoreError):
            self._fault = None
            log.info("The store works again.")
