"""Runs the author's function that takes the chat model's place, once for each finished turn."""

import asyncio
import math
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from voice_server.agent import Agent, LlmFunction, llm_function_of
from voice_server.call.hook_context import DEADLINE_SECONDS, HookContext, HookScope
from voice_server.engines.limits import limited_text
from voice_server.engines.protocols import Entry
from voice_server.floor.state import CALLERS, Floor
from voice_server.jobs import Jobs, Slot
from voice_server.journal import events, steering
from voice_server.plain_text import without_surrogates
from voice_server.speaking.reply import AlreadyReported

COUGH_SECONDS = 0.7


@dataclass
class _Run:
    """One run of the function, and all that it has yielded."""

    agent: Agent
    reply: int  # that is reading it
    pieces: list[str] = field(default_factory=list)
    grown: asyncio.Event = field(default_factory=asyncio.Event)
    is_over: bool = False
    has_failed: bool = False
    is_heard: bool = False


class LlmFunctionRuns:
    """Keeps the run for the newest turn.

    The floor cancels an answer that has not begun for a cough, or to say "one moment" first, and then asks
    for it again. So a run belongs to its turn and not to a reply, and the next reply reads it from its start.
    """

    def __init__(self, scope: HookScope, jobs: Jobs, floor: Callable[[], Floor]) -> None:
        self._scope, self._floor, self._running = scope, floor, Slot(jobs)
        self._listening = Slot(jobs)
        self._run: _Run | None = None

    @property
    def agent(self) -> Agent:
        """The one whose words the next answer is. A run outlasts a handover."""
        return self._run.agent if self._run else self._scope.parts.active.agent

    @property
    def answers(self) -> bool:
        return bool(llm_function_of(self.agent))

    async def text_for(self, reply: int, turn: str, prompt: Callable[[], list[Entry]]) -> AsyncGenerator[str]:
        """Yield the function's text, and start it unless it has been."""
        if not (run := self._run):
            function = llm_function_of(self.agent)
            assert function
            run = self._run = _Run(self.agent, reply)
            self._running.start(self._fill(run, function, prompt(), turn))
        self._scope.parts.notes.move(run.reply, reply)
        run.reply, taken = reply, 0
        while taken < len(run.pieces) or not run.is_over:
            if taken < len(run.pieces):
                yield run.pieces[taken]
                taken += 1
            else:
                run.grown.clear()
                await run.grown.wait()
        if run.has_failed:
            raise AlreadyReported

    def read(self, event: events.Event) -> None:
        if not (run := self._run):
            return
        match event:
            case events.ReplyStarted(reply=run.reply):
                run.is_heard = True
            case events.ReplyEnded(reply=run.reply, cut=cut) if run.is_heard or not cut:
                self._close()
            case events.Transcript(intent="turn", text=text) if text and self._floor().state in CALLERS:
                self._close()
            case events.SpeechStarted():
                self._listening.start(self._close_if_talked_over(run))
            case events.TurnEnded() | events.TurnReopened() | steering.HushRequested():
                self._close()

    async def _close_if_talked_over(self, run: _Run) -> None:
        """Close a run whose reply has yielded to more sound than a cough. `cascade` knows no words yet."""
        now = self._scope.parts.events.now
        if turn := self._floor().turn:
            await asyncio.sleep(turn.since + COUGH_SECONDS - now())
        if self._run is run and (floor := self._floor()).talking and floor.state in CALLERS:
            self._close()

    def _close(self) -> None:
        self._running.cancel()
        if self._run:
            self._run.is_over = True
            self._run.grown.set()
        self._run = None

    async def _fill(self, run: _Run, function: LlmFunction, messages: list[Entry], turn: str) -> None:
        context, parts = HookContext(self._scope), self._scope.parts
        async with context.running("llm") as deadline:
            with parts.keypad.holding():
                reading = partial(self._read, run, partial(function, messages, context), deadline)
                await self._scope.threads.hook("llm", reading)
        run.is_over, run.has_failed = True, bool(context.failure)
        run.grown.set()
        if turn and context.has_handed_over and llm_function_of(parts.active.agent) is not function:
            self._scope.control.pass_request_on(turn, lambda: True)

    async def _read(self, run: _Run, start: Callable[[], Any], deadline: asyncio.Timeout) -> None:
        """Read the function where hooks run, and pass each piece to the server's loop."""
        held, parts, loop = "", self._scope.parts, self._scope.loop
        async with aclosing(limited_text(start(), parts.active.settings.llm_max_tokens, math.inf)) as limited:
            async for piece in limited:
                if run.is_over:  # it has ignored being closed
                    return
                if not isinstance(piece, str):
                    raise TypeError(f"llm must yield strings, not {type(piece).__name__}")
                safe, held = parts.dictation.scrub_start(held + without_surrogates(piece))
                await loop.run(_add(run, safe, deadline if piece.strip() else None))
        if held:
            await loop.run(_add(run, held, None))


async def _add(run: _Run, piece: str, to_renew: asyncio.Timeout | None) -> None:
    if not run.is_over:
        run.pieces.append(piece)
        run.grown.set()
        if to_renew and not to_renew.expired():
            to_renew.reschedule(asyncio.get_running_loop().time() + DEADLINE_SECONDS)
