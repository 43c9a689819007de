"""What callers do: anything at any moment, or, in a healthy call, ask and wait for the answer."""

import asyncio
import json

import numpy as np

from voice_server.audio.frames import CALLER_RATE
from voice_server.call.inputs import HangUp, parse_input
from voice_server.jobs import within
from voice_server.journal.events import CALLER_HUNG_UP
from voice_server.testing import tones

from .line import Line
from .shop import VERBS

WORD_SECONDS = 0.2
TALK = ("hello.", "tell me more.", "when do you close?", "and", "okay", "stop.", "cancel that.", "yes.")
HEALTHY_TURNS = ("when do you close?", "tell me more.")
PATIENCE_SECONDS = 100  # for the floor to come free; longer than any engine's or hook's deadline


class Caller:
    """One caller, and the record of their call."""

    def __init__(self, call, faults, chance, orders, *, is_healthy):
        self.call, self.is_healthy = call, is_healthy
        self.line = Line(call, faults, chance, only_bunches=is_healthy and chance.random() < 0.5)
        self.began = asyncio.get_running_loop().time()
        self.stuck_in = None  # the state that the floor did not leave
        self._chance, self._orders = chance, orders
        self._floor, self._question, self._task, self._last_heard = "idle", None, None, ""
        self._changed = asyncio.Event()
        call.subscribe(self._read)

    @property
    def journal(self):
        return self.call.journal.events

    async def run(self):
        talk = asyncio.create_task(self._ask_and_wait() if self.is_healthy else self._do_anything())
        talk.add_done_callback(lambda _: self.call.send(HangUp(CALLER_HUNG_UP)))
        leaves_early = not self.is_healthy and self._chance.random() < 0.35
        await self.call.wait_for_end(self._chance.uniform(0, 8) if leaves_early else None)
        talk.cancel()
        await asyncio.wait([talk])
        if not talk.cancelled():
            talk.result()

    async def _ask_and_wait(self):
        await asyncio.sleep(0.3)
        for text in HEALTHY_TURNS:
            await self._until("idle")
            await self._say(text)
            await self._until("agent")
        await self._until("idle")

    async def _do_anything(self):
        chance = self._chance
        await asyncio.sleep(chance.uniform(0, 0.4))
        for _ in range(chance.randint(2, 4)):
            await self._move()
            match chance.choice(["pause", "pause", "interrupt", "wait", "wait"]):
                case "pause":
                    await asyncio.sleep(chance.choice([0, 0.3, 0.6, 1.0]) + chance.uniform(0, 0.2))
                case "interrupt":
                    await within(2, self._until("agent"))
                    await asyncio.sleep(chance.uniform(0, 0.8))
                case "wait":
                    await self._until_answered()
            if chance.random() < 0.8:
                await self._answer()
        await self._until_answered()
        if self._question:
            await self._answer()
            await self._until_answered()

    async def _move(self):
        chance = self._chance
        request = f"{chance.choice(VERBS)} {self._orders.pop()}."
        match chance.choice([*["request"] * 8, *["talk"] * 4, "keys", "event", "drop", "cough", "cancel"]):
            case "request":
                await self._say_or_type(request)
                if request.startswith(("refund", "survey")) and chance.random() < 0.7:
                    await within(3, self._until_seen(lambda: self._question))
                    await self._answer()
            case "talk":
                await self._say_or_type(chance.choice(TALK))
            case "keys":
                self._send(type="keys", keys=chance.choice(["1", "42#"]))
            case "event":
                self._send(type="parcel", text=request, mode=chance.choice(["parallel", "queue", "cancel"]))
            case "drop":
                await self.line.drop(chance.choice([0.2, 1, 3]))
            case "cough":
                noise = np.random.default_rng(0).normal(0, 0.08, CALLER_RATE // 4)
                await self.line.play(noise.astype(np.float32))
            case "cancel" if self._task:
                self._send(type="cancel_task", task=self._task)

    async def _answer(self):
        if not (question := self._question):
            return
        if (chance := self._chance).random() < 0.8:  # or else they answer before they have heard it
            await within(4, self._until_seen(lambda: self._last_heard.endswith("?")))
        if chance.random() < 0.25:
            self._send(type="approval", approval=question, approved=chance.random() < 0.8)
        else:
            await self._say_or_type(chance.choice(["yes.", "yes.", "yes.", "yes.", "no.", "yes. no."]))
        await asyncio.sleep(chance.choice([0.3, 3]))

    async def _say_or_type(self, text):
        if self._chance.random() < 0.3:
            self._send(type="text", text=text)
        else:
            await self._say(text)

    async def _say(self, text):
        await self.line.play(tones.speak(text, CALLER_RATE, WORD_SECONDS))

    def _send(self, **fields):
        self.call.send(parse_input(json.dumps(fields)))

    async def _until_answered(self):
        await asyncio.sleep(0.3)
        await self._until("idle")

    async def _until(self, floor):
        if not await within(PATIENCE_SECONDS, self._until_seen(lambda: self._floor == floor)):
            self.stuck_in = self._floor
            self.call.send(HangUp(CALLER_HUNG_UP))

    async def _until_seen(self, condition):
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    def _read(self, event):
        self._changed.set()
        match event.type:
            case "floor":
                self._floor = event.state
            case "reply_ended":
                self._last_heard = event.heard
            case "question_asked":
                self._question, self._last_heard = event.id, ""
            case "approval_closed" | "question_withdrawn" | "answer_judged":
                self._question = None
            case "task":
                self._task = event.task
