"""Runs the author's `on_start`, `on_turn` and `on_end`."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python

from voice_server.agent import now_in
from voice_server.call.control import Control
from voice_server.call_info import EndedCall
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.conversation.dictation import Dictation
from voice_server.engines.protocols import Message
from voice_server.errors import TimedOut, VoiceServerError
from voice_server.floor.actions import Phrase
from voice_server.journal.events import SayRequested
from voice_server.journal.sink import EventSink
from voice_server.tools.call_control import RelayedControl
from voice_server.tools.stopwatch import Stopwatch

log = logging.getLogger("voice_server")
T = TypeVar("T")
DEADLINE_SECONDS = 30
Words = str | Phrase | None  # to be said; None leaves them to the model


class HookContext:
    """The `TurnContext` of one run of `on_start` or `on_turn`."""

    def __init__(
        self,
        events: EventSink,
        active: ActiveAgent,
        dictation: Dictation,
        control: Control,
        call_id: str,
        state: object,
        history: list[Message],
    ) -> None:
        self._events, self._active, self._dictation, self._keypad = events, active, dictation, control.keypad
        self.call_id, self.state, self.history = call_id, state, history
        self.call = RelayedControl(control, self)
        self._deadline = asyncio.timeout(DEADLINE_SECONDS)
        self._stopwatch = Stopwatch(self._deadline)

    @property
    def now(self) -> datetime:
        return now_in(self._active.agent.timezone)

    def say(self, text: str, *, interruptible: bool = True, urgent: bool = False) -> None:
        if not isinstance(text, str):
            raise TypeError(f"say needs a string, not {type(text).__name__}")
        self._events.send(SayRequested(self._dictation.scrub(text), interruptible, urgent))

    def post(self, job: Callable[[], None]) -> None:
        job()

    async def wait(self, job: Callable[[], Coroutine[Any, Any, T]]) -> T:
        with self._stopwatch.stopped():
            return await job()

    def hold_keys(self) -> None:
        return  # they are held for as long as the hook runs

    def note_leaving(self) -> None:
        return

    async def run(
        self, name: str, hook: Callable[..., Awaitable[str | None]] | None, *arguments: str
    ) -> Words:
        """Run a hook, if there is one, and return its words. If it fails, report that and apologise."""
        if not hook:
            return None
        try:
            async with self._deadline:
                with closing(self._stopwatch), self._keypad.holding():
                    words = await hook(*arguments, self)
            if not isinstance(words, str | None):
                raise TypeError(f"{name} must return a string or None, not {type(words).__name__}")
        except (Exception, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise  # the call is over. Any other cancellation is of a task that the hook awaited
            self._events.report(name, _placed(error))
            return Phrase.APOLOGY
        return words and self._dictation.scrub(words)


async def run_on_end(
    on_end: Callable[[EndedCall[Any]], Awaitable[Any]], ended: EndedCall[Any], scrub: Callable[[str], str]
) -> dict[str, Any]:
    """Run `on_end`, and return its fields for the call's report. If it fails, log that and return none."""
    try:
        async with asyncio.timeout(DEADLINE_SECONDS):
            fields = to_jsonable_python(await on_end(ended), inf_nan_mode="null")
        if not isinstance(fields, dict | None):
            raise TypeError("on_end must return a dataclass, a pydantic model, a dict or None")
    except Exception:
        told = {"traceback": scrub(traceback.format_exc())}
        log.error("on_end failed, or took more than %d s.", DEADLINE_SECONDS, extra=told)
        return {}
    return dict(_without_secrets(fields or {}, scrub))


def _without_secrets(value: Any, scrub: Callable[[str], str]) -> Any:
    match value:
        case dict():
            return {key: _without_secrets(item, scrub) for key, item in value.items()}
        case list():
            return [_without_secrets(item, scrub) for item in value]
        case str() | int() if scrub(str(value)) != str(value):
            return scrub(str(value))
    return value


def _placed(error: BaseException) -> VoiceServerError:
    """Return the error with the line of the author's hook at which it went wrong."""
    if isinstance(error, TimeoutError) and not error.args:
        return TimedOut(f"It timed out; the limit is {DEADLINE_SECONDS} s.")
    frames = traceback.extract_tb(error.__traceback__)[1:2]
    place = "".join(f"{Path(frame.filename).name}, line {frame.lineno}: " for frame in frames)
    return VoiceServerError(f"{place}{type(error).__name__}: {error}")
