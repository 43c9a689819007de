"""A simulated caller, connected to a call with no network between them."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import numpy as np

from voice_server.audio.convert import Converter
from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, FRAME_SECONDS, Frame, Samples, silence
from voice_server.call.inputs import HangUp, PressKeys, ShowPicture, parse_input
from voice_server.call.managed import ManagedCall
from voice_server.journal.callers_view import callers_view
from voice_server.journal.events import CALLER_HUNG_UP, TextReceived
from voice_server.pictures import read_picture
from voice_server.testing import tones

FRAME = round(CALLER_RATE * FRAME_SECONDS)
PATIENCE_SECONDS = 300


class HungUpError(AssertionError):
    """The call ended while the caller was waiting for something."""


class _Phone:
    """Signalling on which every key press and transfer succeeds, so that it shows in the journal."""

    async def send_keys(self, keys: str) -> None:
        return

    async def transfer(self, destination: str) -> None:
        return


class Caller:
    """The other end of a simulated call: it speaks, types and presses keys, and keeps what it hears."""

    def __init__(self, call: ManagedCall) -> None:
        self._call = call
        self._to_say = silence(0)
        self.frames: list[Frame] = []  # from the agent
        self._told_at_once = ""
        self.muted = False  # no frames are sent at all
        self.echo: tuple[float, float] | None = (
            None  # the gain and delay with which the agent's voice returns
        )

    @property
    def now(self) -> float:
        return self._call.journal.now()

    @property
    def heard(self) -> str:
        """The words in the audio that has arrived."""
        voice = (silence(len(f.samples)) if f.is_background else f.samples for f in self.frames)
        return tones.read(np.concatenate([silence(0), *voice]), AGENT_RATE)

    @property
    def history(self) -> list[dict[str, str]]:
        return self._call.history.messages

    @property
    def floor(self) -> str:
        return str(self._call.dispatcher.floor.state)

    @property
    def tools_run(self) -> list[tuple[str, dict[str, Any]]]:
        """The name and arguments of each tool that has really been started."""
        return [(event.tool, event.arguments) for event in self.events("tool_started")]

    @property
    def page(self) -> list[Any]:
        """The journal's events as the caller's page gets them."""
        return callers_view(self.events())

    @property
    def messages(self) -> list[tuple[str, Any]]:
        """The name and data of each message that `ctx.send` has sent."""
        return [(event.name, event.data) for event in self.events("message_sent")]

    @property
    def _tasks_so_far(self) -> int:
        return len({event.task for event in self.events("task")})

    def events(self, *types: str) -> list[Any]:
        """Return the journal's events of these types, or all of them."""
        return [event for event in self._call.journal.events if not types or event.type in types]

    def mix(self, samples: Samples, delay: float = 0.0) -> None:
        """Add 16 kHz audio to what the microphone is about to pick up."""
        start = round(delay * CALLER_RATE)
        self._to_say = np.concatenate(
            [self._to_say, silence(max(start + len(samples) - len(self._to_say), 0))]
        )
        self._to_say[start : start + len(samples)] += samples

    async def play(self, samples: Samples) -> None:
        """Play 16 kHz audio into the call, and return when it has ended."""
        self.mix(samples)
        await asyncio.sleep(len(samples) / CALLER_RATE)

    async def say(self, text: str, word_seconds: float = tones.WORD_SECONDS) -> None:
        """Say `text`, and return when it has been said."""
        await self.play(tones.speak(text, CALLER_RATE, word_seconds))

    async def cough(self, seconds: float = 0.3) -> None:
        """Make a noise that has no words in it."""
        noise = np.random.default_rng(0).normal(0, 0.08, round(seconds * CALLER_RATE))
        await self.play(noise.astype(np.float32))

    def type(self, text: str) -> None:
        self._call.send(TextReceived(text))

    def press(self, keys: str) -> None:
        self._call.send(PressKeys(keys))

    def send(self, **event: Any) -> None:
        """Send a button press or an outside event, as `POST /calls/ID/events` does."""
        self._call.send(parse_input(json.dumps(event)))

    def send_message(self, name: str, data: object = None) -> None:
        """Send a message as a page's `call.send` does."""
        self.send(type="page_message", name=name, data=data)

    def send_image(self, image: bytes) -> None:
        """Send a file's content as a page's `call.sendImage` does."""
        self._call.send(ShowPicture(read_picture(image)))

    def hang_up(self) -> None:
        self._call.send(HangUp(CALLER_HUNG_UP))

    async def wait(self) -> str:
        """Wait until the tasks have no more to say or ask something, and return the words heard meanwhile.

        If a tool was so quick that `ask` has heard all there was, return those words.
        """
        before, deadline = len(self.heard), self.now + PATIENCE_SECONDS
        await self.until("idle")
        while not self._call.is_at_rest:
            if self.now > deadline:
                raise AssertionError("The tasks never came to rest.")
            await self.until("idle")
        told, self._told_at_once = self._told_at_once, ""
        return self.heard[before:].strip() or told

    async def until(self, floor: str) -> None:
        """Wait for a state of the floor, such as "agent" or "idle"."""
        deadline = self.now + PATIENCE_SECONDS
        await asyncio.sleep(FRAME_SECONDS)
        while self.floor != floor:
            if ended := self.events("call_ended"):
                raise HungUpError(f"The call ended before the floor became {floor}. {ended[0].reason}")
            if self.now > deadline:
                raise AssertionError(f"The floor stayed {self.floor}, and never became {floor}.")
            await asyncio.sleep(FRAME_SECONDS)

    async def ask(self, text: str, *, typed: bool = False) -> str:
        """Say or type a turn, and return the words heard until the agent has finished."""
        before, tasks = len(self.heard), self._tasks_so_far
        if typed:
            self.type(text)
        else:
            await self.say(text)
        await self.until("idle")
        while (notices := self._call.dispatcher.questions.notices).next and not notices.quiet:
            await self.until("idle")  # the reply was silent, because a task's words follow it at once
        words = self.heard[before:].strip()
        self._told_at_once = words if self._call.is_at_rest and self._tasks_so_far > tasks else ""
        return words

    async def interrupt(self, text: str, *, after: float = 1.0) -> str:
        """Wait until the agent has talked for `after` seconds, and then `ask`."""
        await self.until("agent")
        await asyncio.sleep(after)
        return await self.ask(text)

    async def _speak(self) -> None:
        due = self.now
        while True:
            samples, self._to_say = self._to_say[:FRAME], self._to_say[FRAME:]
            await asyncio.sleep((due := due + FRAME_SECONDS) - self.now)
            if not self.muted:
                self._call.push_audio(np.concatenate([samples, silence(FRAME - len(samples))]))

    async def _listen(self) -> None:
        converter, returning = Converter(CALLER_RATE), silence(FRAME // 2)
        with self._call.audio_out() as frames:
            self._call.connect(
                signalling=_Phone() if self._call.info.transport in ("sip", "twilio") else None
            )
            await asyncio.sleep(FRAME_SECONDS / 2)
            while True:
                self.frames.append(frame := await frames.get())
                await asyncio.sleep(FRAME_SECONDS / 4)  # clear of the microphone's tick, for a steady delay
                if self.echo:
                    returning = np.concatenate([returning, converter.convert(frame.samples, AGENT_RATE)])
                    self.mix(self.echo[0] * returning[:FRAME], self.echo[1])
                    returning = returning[FRAME:]


@asynccontextmanager
async def connected(call: ManagedCall, kind: type[Caller] = Caller) -> AsyncIterator[Caller]:
    """Run the call with a caller of this `kind` on it, and hang up at the end of the block."""
    caller = kind(call)
    running, *line = map(asyncio.create_task, (call.run(), caller._speak(), caller._listen()))
    try:
        await asyncio.sleep(FRAME_SECONDS)
        yield caller
    finally:
        caller.hang_up()
        for task in line:
            task.cancel()
        await asyncio.wait([running, *line])
