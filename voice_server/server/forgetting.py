"""Finds the caller whom an operator names, by id or by phone number, and has the store forget them."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, select

from voice_server.call.numbers import ids_of_number
from voice_server.errors import VoiceServerError
from voice_server.settings import Settings
from voice_server.store import forgetting
from voice_server.store.database import Database
from voice_server.store.projects import OWNED, Project
from voice_server.store.pseudonyms import PREFIX, Pseudonyms
from voice_server.store.schema import calls


async def forget(
    database: Database,
    settings: Settings,
    project: Project,
    call_id: str | None,
    caller: str | None,
    metadata: Mapping[str, Any] | None,
) -> forgetting.Forgotten:
    """Delete what is stored about one call or one caller. Exactly one of the two must be named."""
    if bool(call_id) == bool(caller):
        raise VoiceServerError("Name either a call or a caller.")
    if call_id or not caller:
        return await forgetting.forget(database, settings.data_dir, project, call_id=call_id)
    pseudonyms = await database.read(lambda connection: pseudonyms_in_use(connection, settings))
    ids = await database.read(lambda connection: stored_ids(connection, caller, project.readable, pseudonyms))
    keyed = Project(project.id, project.unclaimed, pseudonyms=pseudonyms)
    return await forgetting.forget(database, settings.data_dir, keyed, callers=ids, metadata=metadata)


def pseudonyms_in_use(connection: Connection, settings: Settings) -> Pseudonyms | None:
    """Return the pseudonyms if the store holds any, or else None.

    The store is asked, not the settings, because `store_words` may have been off in the past.
    """
    disguised = (select(table.c.caller).where(table.c.caller.startswith(PREFIX)).limit(1) for table in OWNED)
    return Pseudonyms.from_settings(settings) if any(map(connection.scalar, disguised)) else None


def possible_ids(given: str, pseudonyms: Pseudonyms | None) -> tuple[list[str], list[str]]:
    """Return the ids that `given` may be stored under: those as a caller id, and those as a phone number."""

    def with_pseudonyms(ids: list[str]) -> list[str]:
        hidden = [pseudonyms.of_caller(each) or each for each in ids] if pseudonyms else []
        return list(dict.fromkeys(ids + hidden))

    return with_pseudonyms([given, given.removeprefix("id:")]), with_pseudonyms(ids_of_number(given))


def stored_ids(
    connection: Connection, given: str, names: tuple[str, ...], pseudonyms: Pseudonyms | None
) -> list[str]:
    """Return the ids to forget for `given`, or raise if it names two different callers.

    Bare digits may be one user's id and another's phone extension. With a plus, they are one person's.
    """
    as_id, as_number = possible_ids(given, pseudonyms)
    callers = select(calls.c.caller).where(calls.c.agent.in_(names))
    user, phone = (connection.scalar(callers.where(calls.c.caller.in_(ids))) for ids in (as_id, as_number))
    if user and phone and not given.startswith("+"):
        raise VoiceServerError(
            f"{given} is one caller's id and another's phone number. "
            f"For the first give id:{given}, and for the second {phone}."
        )
    return as_id + as_number
