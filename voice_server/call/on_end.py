"""Runs the author's `on_end`."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_core import to_jsonable_python

from voice_server.call.hook_context import DEADLINE_SECONDS
from voice_server.call_info import EndedCall
from voice_server.conversation.dictation import Dictation
from voice_server.tools.threads import ToolThreads

log = logging.getLogger("voice_server")


async def run_on_end(
    on_end: Callable[[EndedCall[Any]], Awaitable[Any]],
    ended: EndedCall[Any],
    dictation: Dictation,
    threads: ToolThreads,
) -> dict[str, Any]:
    """Run `on_end`, and return its fields for the call's report. If it fails, log that and return none."""

    async def fields_of_hook() -> dict[str, Any]:
        fields = to_jsonable_python(await on_end(ended), inf_nan_mode="null")
        if not isinstance(fields, dict | None):
            raise TypeError("on_end must return a dataclass, a pydantic model, a dict or None")
        return dict(dictation.scrub_data(fields or {}))

    try:
        async with asyncio.timeout(DEADLINE_SECONDS):
            return await threads.hook("on_end", fields_of_hook)
    except (Exception, SystemExit):
        told = {"traceback": dictation.scrub(traceback.format_exc())}
        log.error("on_end failed, or took more than %d s.", DEADLINE_SECONDS, extra=told)
        return {}
