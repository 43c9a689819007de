"""Runs the author's `on_end`."""

import asyncio
import logging
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from voice_server.agent import Agent
from voice_server.call_info import EndedCall
from voice_server.journal.accounts import outcome_of, transcript_of

if TYPE_CHECKING:
    from voice_server.call.call import Call

log = logging.getLogger("voice_server")
TASKS_SECONDS = 10  # a caller may well say yes and hang up
DEADLINE_SECONDS = 30


async def wind_up(call: "Call", first_agent: Agent) -> dict[str, Any]:
    """Returns the hook's fields."""
    if not (on_end := first_agent.on_end or call.agent.on_end):
        return {}
    journal = call.journal.events
    seconds, started = journal[-1].at, datetime.now(UTC) - timedelta(seconds=call.journal.now())
    with suppress(TimeoutError):
        await asyncio.wait_for(call.desk.until_tasks_end() if call.desk else asyncio.sleep(0), TASKS_SECONDS)
    ended = EndedCall(
        call.id, call.info, started, seconds, outcome_of(journal), transcript_of(journal), call.state
    )
    try:
        async with asyncio.timeout(DEADLINE_SECONDS):
            fields = to_jsonable_python(await on_end(ended), inf_nan_mode="null")
        if not isinstance(fields, dict | None):
            raise TypeError("on_end must return a dataclass, a pydantic model, a dict or None")
    except Exception:
        told = {"traceback": call.dictation.scrub(traceback.format_exc())}
        log.error("on_end failed, or took more than %d s.", DEADLINE_SECONDS, extra=told)
        return {}
    return dict(_without_secrets(fields or {}, call.dictation.scrub))


def _without_secrets(value: Any, scrub: Callable[[str], str]) -> Any:
    match value:
        case dict():
            return {key: _without_secrets(item, scrub) for key, item in value.items()}
        case list():
            return [_without_secrets(item, scrub) for item in value]
        case str() | int() if scrub(str(value)) != str(value):
            return scrub(str(value))
    return value
