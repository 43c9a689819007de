"""Carries out what the author's code asks of a call through `ctx.call`."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, Unpack

from voice_server.agent import Agent
from voice_server.call.bridge import Bridge
from voice_server.call.call import Signalling
from voice_server.call.changes import Changes
from voice_server.call.contributions import CallContributions
from voice_server.call.ending import LAST_WORD_SECONDS, Ending
from voice_server.call.line import Line
from voice_server.call.numbers import allowed_destination
from voice_server.call.opening import Opening
from voice_server.call.setup import Setup
from voice_server.call_info import CallInfo
from voice_server.conversation.keypad import Keypad
from voice_server.journal import events
from voice_server.speaking.announcements import Announcements
from voice_server.tasks.call_audience import CallParts
from voice_server.tasks.call_tasks import CallTasks
from voice_server.tools.call_control import AgentChanges, CallError, OptionalWait

T = TypeVar("T")


class Control:
    """The `CallSide` of one call. That protocol documents its members."""

    def __init__(
        self,
        info: CallInfo,
        parts: CallParts,
        line: Line,
        announcements: Announcements,
        setup: Setup,
        tasks: CallTasks,
        ending: Ending,
        bridge: Bridge,
        opening: Opening,
        changes: Changes,
        contributions: CallContributions,
    ) -> None:
        self.transport, self.outbound = info.transport, info.outbound
        self.from_number, self.to_number = info.from_number, info.to_number
        self.keypad: Keypad = parts.keypad
        self._events, self._active, self._history = parts.events, parts.active, parts.history
        self._dictation, self._line, self._say = parts.dictation, line, announcements.say
        self._setup, self._tasks, self._ending, self._bridge = setup, tasks, ending, bridge
        self._opening, self._changes, self.contributions = opening, changes, contributions

    @property
    def keys(self) -> str:
        return self.keypad.pressed

    async def collect_digits(
        self,
        prompt: str | None = None,
        *,
        length: int | None = None,
        timeout: float = 10,
        secret: bool = False,
    ) -> str | None:
        with suppress(CallError):
            collecting = self.keypad.collect(lambda: self._say(prompt), length, timeout, secret=secret)
            return await self._while_live(collecting)
        return None

    async def send_keys(self, keys: str) -> None:
        signalling = self._phone("send keys")
        if not isinstance(keys, str) or not re.fullmatch(r"[0-9A-D*#,]{1,64}", keys := keys.upper()):
            raise CallError("Keys must be 1 to 64 of 0-9, *, #, A-D and commas.")
        await self._while_live(signalling.send_keys(keys))
        self._events.send(events.KeysSent(self._dictation.scrub_keys(keys)))

    async def transfer(self, to: str, announcement: str | None = None) -> None:
        signalling = self._phone("be transferred")
        destination = await self._begin_transfer(to, announcement)
        try:
            await asyncio.sleep(LAST_WORD_SECONDS)
            await signalling.transfer(destination)
            self._events.end(events.TRANSFERRED)
        finally:
            self._line.set_away("transfer", False)

    async def hand_over(self, agent: object) -> None:
        if not isinstance(agent, Agent):
            raise TypeError(f"hand_over needs an Agent, not {type(agent).__name__}")
        if self._events.ended:
            raise CallError("The call has ended.")
        self._opening.check_handover()
        await self._while_live(self._setup.hand_over(agent))
        await self._while_live(self._opening.after_handover())

    @property
    def has_greeted(self) -> bool:
        return not self._events.ended and self._opening.has_spoken

    def pass_request_on(self, request: str, is_over: Callable[[], bool]) -> None:
        if not self._events.ended:
            self._opening.pass_request_on(request, is_over)

    def check_update(self, changes: Mapping[str, Any]) -> None:
        if unknown := [name for name in changes if name not in AgentChanges.__annotations__]:
            raise TypeError(
                f"update cannot change {unknown[0]}, only {', '.join(AgentChanges.__annotations__)}"
            )
        replace(Agent(""), **changes)

    def update(self, **changes: Unpack[AgentChanges]) -> Awaitable[None]:
        if "instructions" in changes:
            changes["instructions"] = self._dictation.scrub(changes["instructions"])
        return OptionalWait(partial(_raise_failure_of, self._changes.start(self._try_update(changes))))

    async def put_through(
        self, to: str, summary: str | None = None, *, announcement: str | None = None, timeout: float = 25
    ) -> bool:
        if not self._bridge.can_ring or self.transport == "realtime":
            raise CallError("Putting a call through needs a server with SIP or Twilio, and no Realtime call.")
        said = [line["content"] for line in self._history.messages if line["role"] == "user"]
        summary = self._dictation.scrub(
            summary or self._active.phrase("they_said", words=" ".join(said[-2:]))
        )
        destination = await self._begin_transfer(to, announcement)
        try:
            if person := await self._while_live(self._bridge.find_person(destination, summary, timeout)):
                self._bridge.join(person)
            return bool(person)
        finally:
            self._line.set_away("transfer", False)

    def vouch_for_caller(self) -> None:
        self._tasks.vouch()

    def hang_up(self, goodbye: str | None = None) -> None:
        self._ending.hang_up(goodbye)

    async def _try_update(self, changes: Mapping[str, Any]) -> Exception | None:
        try:
            await self._setup.update(changes)
        except Exception as error:  # nobody may be waiting for it
            self._events.report("update", error)
            return error
        return None

    def _phone(self, deed: str) -> Signalling:
        if not self._line.signalling:
            raise CallError(f"A {self.transport} call cannot {deed}: that needs a SIP or Twilio call.")
        return self._line.signalling

    async def _begin_transfer(self, to: str, announcement: str | None) -> str:
        """Check the destination, announce the transfer and silence the agent. Return the destination."""
        destination = allowed_destination(to, self._active.settings.allowed_destinations)
        await self._while_live(self._say(announcement, interruptible=False))
        self._line.set_away("transfer", True)
        self._events.send(events.TransferStarted(destination))
        return destination

    async def _while_live(self, job: Coroutine[Any, Any, T]) -> T:
        """Await a job, or raise `CallError` as soon as the call has ended."""
        working = asyncio.create_task(job)
        ending = asyncio.create_task(self._events.until(lambda: self._events.ended))
        try:
            await asyncio.wait([working, ending], return_when=asyncio.FIRST_COMPLETED)
            if self._events.ended:
                raise CallError("The call has ended.")
            return working.result()
        finally:
            working.cancel()
            ending.cancel()


async def _raise_failure_of(update: asyncio.Task[Exception | None]) -> None:
    await asyncio.wait([update])
    if update.cancelled():
        raise CallError("The call has ended.")
    if error := update.result():
        raise CallError(f"The agent could not be changed: {error}")
