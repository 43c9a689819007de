"""Carries out the author's control of a call, and ends one that has gone on too long."""

import asyncio
import re
from collections.abc import Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from voice_server.agent import Agent
from voice_server.audio.frames import FRAME_SECONDS
from voice_server.call import bridge
from voice_server.call.desk.announcer import notice_numbers
from voice_server.call.keypad import Keypad
from voice_server.call.numbers import allowed_destination
from voice_server.journal import events
from voice_server.journal.commands import HangUp, SetAway
from voice_server.tools.call_control import CallError

if TYPE_CHECKING:
    from voice_server.call.call import Call

T = TypeVar("T")
LAST_WORD_SECONDS = 0.3  # for a goodbye to get through the caller's buffers
FAREWELL_SECONDS = 30
TIME_UP_SECONDS = 10


class Signalling(Protocol):
    """What only a phone line can do. A failure is a `CallError`."""

    async def send_keys(self, keys: str) -> None: ...
    async def transfer(self, destination: str) -> None: ...


class Control:
    def __init__(self, call: "Call") -> None:
        self.transport, self.outbound = call.info.transport, call.info.outbound
        self.from_number, self.to_number = call.info.from_number, call.info.to_number
        self.signalling: Signalling | None = None
        self.vouched = False
        self._call, self.keypad = call, Keypad(call.journal, call.dictation)
        self._goodbye: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()

    @property
    def keys(self) -> str:
        return self.keypad.pressed

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for job in (self.keypad.run(), self._leave_when_asked(), self._leave_in_time()):
                group.create_task(job)

    async def collect_digits(
        self,
        prompt: str | None = None,
        *,
        length: int | None = None,
        timeout: float = 10,
        secret: bool = False,
    ) -> str | None:
        with suppress(CallError):
            return await self._while_live(
                self.keypad.collect(lambda: self._say(prompt), length, timeout, secret=secret)
            )
        return None

    async def send_keys(self, keys: str) -> None:
        signalling = self._phone("send keys")
        if not isinstance(keys, str) or not re.fullmatch(r"[0-9A-D*#,]{1,64}", keys := keys.upper()):
            raise CallError("Keys must be 1 to 64 of 0-9, *, #, A-D and commas.")
        await self._while_live(signalling.send_keys(keys))
        self._call.journal.record(events.KeysSent(self._call.dictation.scrub_keys(keys)))

    async def transfer(self, to: str, announcement: str | None = None) -> None:
        call, signalling = self._call, self._phone("be transferred")
        destination = allowed_destination(to, call.settings.allowed_destinations)
        await self._while_live(self._say(announcement, interruptible=False))
        call.send(SetAway("transfer", True))
        call.journal.record(events.TransferStarted(destination))
        try:
            await asyncio.sleep(LAST_WORD_SECONDS)
            await signalling.transfer(destination)
            call.send(HangUp(events.TRANSFERRED))
        finally:
            call.send(SetAway("transfer", False))

    async def hand_over(self, agent: Agent) -> None:
        if not isinstance(agent, Agent):
            raise TypeError(f"hand_over needs an Agent, not {type(agent).__name__}")
        await self._while_live(self._call.backend.equip(agent))
        self._call.take_agent(agent)
        self._call.journal.record(events.HandedOver(agent.name))
        if agent.greeting:
            self._call.journal.record(
                events.SayRequested(self._call.dictation.scrub(agent.greeting), agent.greeting_interruptible)
            )

    async def put_through(
        self, to: str, summary: str | None = None, *, announcement: str | None = None, timeout: float = 25
    ) -> bool:
        call = self._call
        if not call.backend.ring or self.transport == "realtime":
            raise CallError("Putting a call through needs a server with SIP or Twilio, and no Realtime call.")
        destination = allowed_destination(to, call.settings.allowed_destinations)
        said = [line["content"] for line in call.history.messages if line["role"] == "user"]
        summary = call.dictation.scrub(
            summary or call.tongue.spoken.phrase("they_said", words=" ".join(said[-2:]))
        )
        await self._while_live(self._say(announcement, interruptible=False))
        call.send(SetAway("transfer", True))
        call.journal.record(events.TransferStarted(destination))
        try:
            if person := await self._while_live(bridge.find_person(call, destination, summary, timeout)):
                call.send(SetAway("joined", True))
                call.spawn(lambda: bridge.join(call, person))
            return bool(person)
        finally:
            call.send(SetAway("transfer", False))

    def vouch_for_caller(self) -> None:
        self.vouched = True
        if self._call.desk:
            self._call.desk.note_vouched()

    def hang_up(self, goodbye: str | None = None) -> None:
        if not self._goodbye.done():
            self._goodbye.set_result(goodbye)

    async def leave_for_shutdown(self) -> None:
        await self._leave(
            self._say(self._call.tongue.spoken.phrase("shutting_down"), urgent=True),
            TIME_UP_SECONDS,
            events.SERVER_STOPPED,
        )

    def _phone(self, deed: str) -> Signalling:
        if not self.signalling:
            raise CallError(f"A {self.transport} call cannot {deed}: that needs a SIP or Twilio call.")
        return self.signalling

    async def _leave_when_asked(self) -> None:
        goodbye = await self._goodbye
        last_words = self._say(goodbye, interruptible=False) if goodbye else self._until_all_is_said()
        await self._leave(last_words, FAREWELL_SECONDS, events.AGENT_HUNG_UP)

    async def _leave_in_time(self) -> None:
        agent, limit = self._call.first_agent, self._call.settings.max_call_seconds
        await asyncio.sleep(min(agent.max_seconds or limit, limit))
        goodbye = agent.time_up_goodbye or self._call.tongue.spoken.phrase("time_up_goodbye")
        await self._leave(self._say(goodbye, urgent=True), TIME_UP_SECONDS, events.TIME_UP)

    async def _leave(self, last_words: Coroutine[Any, Any, None], at_most: float, reason: str) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(last_words, at_most)
        self._call.send(SetAway("leaving", True))  # so that no further reply begins
        await asyncio.sleep(LAST_WORD_SECONDS)
        self._call.send(HangUp(reason))

    async def _say(self, text: str | None, *, interruptible: bool = True, urgent: bool = False) -> None:
        """Returns when it has been heard, or cut off."""
        if not text:
            return
        journal, number, reply = self._call.journal, next(notice_numbers), None
        start = len(journal.events)
        journal.record(
            events.SayRequested(self._call.dictation.scrub(text), interruptible, urgent, number, queued=True)
        )
        async for event in journal.follow(start):
            if isinstance(event, events.NoticeTaken) and event.notice == number:
                reply = event.reply
            if isinstance(event, events.ReplyEnded) and event.reply == reply:
                return

    async def _until_all_is_said(self) -> None:
        while True:
            await asyncio.sleep(FRAME_SECONDS)
            floor = self._call.journal.last(events.FloorChanged)
            if (not floor or floor.state == "idle") and not (self._call.desk and self._call.desk.busy):
                return

    async def _while_live(self, job: Coroutine[Any, Any, T]) -> T:
        working, ending = asyncio.create_task(job), asyncio.create_task(self._call.journal.wait_for_end())
        try:
            await asyncio.wait([working, ending], return_when=asyncio.FIRST_COMPLETED)
            if self._call.journal.ended:
                raise CallError("The call has ended.")
            return working.result()
        finally:
            working.cancel()
            ending.cancel()
