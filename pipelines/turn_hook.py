"""Runs the author's `on_start` or `on_turn` once, and is the context that it gets."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from voice_server.agent import now_in
from voice_server.call.call import Call
from voice_server.errors import TimedOut, VoiceServerError
from voice_server.floor.actions import Phrase
from voice_server.journal.events import SayRequested
from voice_server.tools.call_control import RelayedControl
from voice_server.tools.stopwatch import Stopwatch

T = TypeVar("T")
DEADLINE_SECONDS = 30


class TurnHook:
    def __init__(self, call: Call) -> None:
        self._call = call
        self.call_id, self.state = call.id, call.state
        self.history = call.history.messages
        self.call = RelayedControl(call.control, self)
        self._deadline = asyncio.timeout(DEADLINE_SECONDS)
        self._stopwatch = Stopwatch(self._deadline)

    @property
    def now(self) -> datetime:
        return now_in(self._call.agent.timezone)

    def say(self, text: str, *, interruptible: bool = True, urgent: bool = False) -> None:
        if not isinstance(text, str):
            raise TypeError(f"say needs a string, not {type(text).__name__}")
        self._call.journal.record(SayRequested(self._call.dictation.scrub(text), interruptible, urgent))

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
    ) -> str | Phrase | None:
        if not hook:
            return None
        try:
            async with self._deadline:
                with closing(self._stopwatch), self._call.control.keypad.holding():
                    words = await hook(*arguments, self)
            if not isinstance(words, str | None):
                raise TypeError(f"{name} must return a string or None, not {type(words).__name__}")
        except Exception as error:
            self._call.report(name, _placed(error))
            return Phrase.APOLOGY
        return words and self._call.dictation.scrub(words)


def _placed(error: Exception) -> VoiceServerError:
    """With the line of the author's hook at which it went wrong."""
    if isinstance(error, TimeoutError) and not error.args:
        return TimedOut(f"It timed out; the limit is {DEADLINE_SECONDS} s.")
    frames = traceback.extract_tb(error.__traceback__)[1:2]
    place = "".join(f"{Path(frame.filename).name}, line {frame.lineno}: " for frame in frames)
    return VoiceServerError(f"{place}{type(error).__name__}: {error}")
