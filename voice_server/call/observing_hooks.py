"""Runs `on_event` and `on_message` from queues of their own, so that nothing in the call waits for them."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from copy import deepcopy
from functools import partial

from voice_server.call.hook_context import HookContext, HookScope
from voice_server.errors import Unavailable
from voice_server.jobs import Jobs, within
from voice_server.journal import events
from voice_server.journal.authoring import MessageReceived

log = logging.getLogger("voice_server")
MOST_WAITING = 1000
LAST_SECONDS = 10  # after the call, for what is still queued
# The documented events, but for `message_sent`: a hook that passes each event to the page would never end.
FOR_ON_EVENT = {
    *("call_started", "call_connected", "call_ended", "line", "keys_pressed", "keys_sent"),
    *("transfer_started", "speech_started", "speech_paused", "audio_delayed", "transcript", "turn_ended"),
    *("turn_reopened", "turn_dropped", "turn_rewritten", "floor", "reply_started", "words_heard"),
    *("reply_ended", "murmured", "turn_timing", "client_played", "generated", "usage", "line_quality"),
    *("loop_lag", "error", "outside_event", "routed", "task", "task_progress", "reasoned"),
    *("tool_started", "tool_ended", "approval_requested", "approval_closed", "retrieved"),
    *("handed_over", "agent_updated", "text_shown", "screen_step", "language_detected", "shed"),
    *("message_received", "image_received"),
}


class _HookQueue:
    """The runs of one hook, one after another."""

    def __init__(self, name: str, scope: HookScope, jobs: Jobs) -> None:
        self._name, self._scope, self._jobs = name, scope, jobs
        self._waiting: deque[tuple[Callable[[HookContext], Awaitable[object]], HookContext]] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._is_open = self._is_behind = False

    def open(self) -> None:
        self._is_open = True
        self._work()

    def add(self, run: Callable[[HookContext], Awaitable[object]]) -> None:
        if len(self._waiting) < MOST_WAITING:
            self._waiting.append((run, HookContext(self._scope)))
            self._work()
        elif not self._is_behind:
            self._is_behind = True
            dropping = Unavailable(
                f"It is {MOST_WAITING:,} behind, so it misses what comes until it catches up."
            )
            self._scope.parts.events.report(self._name, dropping)

    async def until_empty(self) -> None:
        if self._worker:
            await asyncio.wait([self._worker])

    def _work(self) -> None:
        if self._is_open and self._waiting and (not self._worker or self._worker.done()):
            self._worker = self._jobs.start(self._run_all())

    async def _run_all(self) -> None:
        while self._waiting:
            run, context = self._waiting.popleft()
            async with context.running(self._name):
                await self._scope.threads.hook(self._name, partial(run, context))
        self._is_behind = False


class ObservingHooks:
    """Gives events and the page's messages to the agent that is active as each happens.

    Args:
        jobs: Their own, since they outlast the call's in order to see its end.
    """

    def __init__(self, scope: HookScope, jobs: Jobs) -> None:
        self._active, self._jobs = scope.parts.active, jobs
        self._on_event, self._on_message = (
            _HookQueue(name, scope, jobs) for name in ("on_event", "on_message")
        )

    def start(self) -> None:
        self._on_event.open()

    def read(self, event: events.Event) -> None:
        agent = self._active.agent
        is_its_own = isinstance(event, events.Failure) and event.source == "on_event"
        if agent.on_event and event.type in FOR_ON_EVENT and not is_its_own:
            self._on_event.add(partial(agent.on_event, deepcopy(event)))  # the journal keeps the original
        if isinstance(event, MessageReceived) and agent.on_message:
            self._on_message.add(partial(agent.on_message, event.name, deepcopy(event.data)))
        elif isinstance(event, events.CallConnected):  # so that `on_start` begins first
            self._on_message.open()

    async def aclose(self) -> None:
        async def catch_up() -> None:
            await self._on_event.until_empty()
            await self._on_message.until_empty()

        try:
            if not await within(LAST_SECONDS, catch_up()):
                log.warning("on_event or on_message was still running %d s after the call.", LAST_SECONDS)
        finally:
            await self._jobs.aclose()
