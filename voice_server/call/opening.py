"""Has each agent open its part of a call: runs its `on_start`, and says its greeting."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable

from voice_server.call.hook_context import HookContext, HookScope
from voice_server.floor.actions import Phrase
from voice_server.floor.state import Floor, State
from voice_server.jobs import Jobs
from voice_server.journal.authoring import RequestPassedOn
from voice_server.journal.events import CallConnected, Event, SayRequested
from voice_server.languages.cues import has_question_mark
from voice_server.tools.call_control import CallError

# So that agents which hand a call to each other come to an end.
MOST_NESTED, MOST_PASSED_ON = 8, 3


class Opening:
    """Opens the call, and opens it again after each handover."""

    def __init__(self, scope: HookScope, jobs: Jobs, floor: Callable[[], Floor]) -> None:
        self._scope, self._jobs, self._floor = scope, jobs, floor
        self._events, self._active = scope.parts.events, scope.parts.active
        self._starting: set[asyncio.Task[None]] = set()
        self._passed_on = Counter[int]()  # by turn
        self.handovers = 0
        self.has_spoken = self._has_asked = False  # of the active agent, as it opened
        self._follows_answer = False

    @property
    def is_starting(self) -> bool:
        return bool(self._starting)

    async def until_started(self) -> None:
        while self._starting:
            await asyncio.wait(self._starting)

    def read(self, event: Event) -> None:
        if isinstance(event, CallConnected) and not self._active.agent.floor_policy:
            self._open(self._active.greeting)

    def check_handover(self) -> None:
        if len(self._starting) >= MOST_NESTED:
            raise CallError(f"{MOST_NESTED} agents in a row have handed the call over from on_start.")

    async def after_handover(self) -> None:
        """Open for the agent that has just taken the call. A cancellation does not stop that."""
        self.handovers += 1
        if starting := self._open(self._active.agent.greeting):
            await asyncio.wait([starting])

    def pass_request_on(self, request: str, is_over: Callable[[], bool]) -> None:
        """Have the new agent answer a request, unless it has asked the caller something, or they go on."""
        self._passed_on[turn := self._floor().turns] += 1
        if not self._has_asked and self._passed_on[turn] <= MOST_PASSED_ON:
            self._jobs.start(self._pass_on(RequestPassedOn(turn, request), is_over))

    async def _pass_on(self, request: RequestPassedOn, is_over: Callable[[], bool]) -> None:
        handovers = self.handovers
        await self._events.until(lambda: is_over() and self._floor().state is State.IDLE)
        if (self._floor().turns, self.handovers) == (request.turn, handovers):
            self._events.send(request)

    def _open(self, greeting: str | None) -> asyncio.Task[None] | None:
        self.has_spoken = self._has_asked = False
        # An answer that is being written is the last of the earlier agent's words.
        is_answering = self._floor().state is State.THINKING and not self._scope.undecided
        self._follows_answer = bool(self.handovers) and is_answering
        if not (hook := self._active.agent.on_start):
            self._say(greeting)
            return None
        self._starting.add(task := self._jobs.start(self._start(hook, greeting)))
        task.add_done_callback(self._starting.discard)
        return task

    async def _start(self, hook: Callable[[HookContext], Awaitable[object]], greeting: str | None) -> None:
        context, handovers = HookContext(self._scope), self.handovers
        words = await context.words_from("on_start", lambda: hook(context))
        if self.handovers == handovers:
            self.has_spoken, self._has_asked = context.has_spoken, context.has_asked
        elif not words:  # one that it has handed over to has said its own
            return
        self._say(self._active.apology if isinstance(words, Phrase) else words or greeting)

    def _say(self, words: str | None) -> None:
        if words:
            self.has_spoken, self._has_asked = True, self._has_asked or has_question_mark(words)
            scrubbed = self._scope.parts.dictation.scrub(words)
            interruptible = self._active.agent.greeting_interruptible
            self._events.send(SayRequested(scrubbed, interruptible, follows_answer=self._follows_answer))
