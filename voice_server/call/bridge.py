"""Puts a caller through to a person: rings them, tells them what it is about, and joins the two lines."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from voice_server.agent import Agent, taking_over
from voice_server.audio.convert import Converter
from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, Samples, silence
from voice_server.audio.key_tones import ringing_tone
from voice_server.call.call import Call
from voice_server.call.inputs import ForwardAudio, HangUp, PlayAudio, SetAway
from voice_server.call.line import Line
from voice_server.call.setup import CallServices
from voice_server.contexts import TurnContext
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.jobs import Jobs
from voice_server.journal.events import TRANSFERRED, CallEnded, Event, ReplyEnded
from voice_server.journal.sink import EventSink
from voice_server.tools.call_control import NotAnswered
from voice_server.understanding.meanings import Meanings

DECIDE_SECONDS = 10  # after the offer has been heard
LONGEST_OFFER_SECONDS = 60
LONGEST_SUMMARY = 600


class Bridge:
    """Joins this call to a second one, which it places."""

    def __init__(
        self, events: EventSink, jobs: Jobs, host: CallServices, active: ActiveAgent, line: Line
    ) -> None:
        self._events, self._jobs, self._host, self._active, self._line = events, jobs, host, active, line

    @property
    def can_ring(self) -> bool:
        return bool(self._host.ring)

    async def find_person(self, destination: str, summary: str, ring_seconds: float) -> Call | None:
        """Ring a person, and return their call if they say that they take this one. Voicemail does not."""
        taken: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        language, voice = self._active.language.spoken, self._active.language.voice
        meanings = Meanings(language.cues, self._active.engines.reader_for(language.code))

        async def on_turn(text: str, ctx: TurnContext) -> str:
            pressed = {"1": "yes", "2": "no"}.get(text.strip("#"))
            verdict = pressed or (await meanings.of_answer(text, "Take the call?")).verdict
            if verdict in ("yes", "no") and not taken.done():
                taken.set_result(verdict == "yes")
            return "" if taken.done() else language.phrase("caller_waiting", summary="")

        assert self._host.ring
        offer = language.phrase("caller_waiting", summary=summary[:LONGEST_SUMMARY])
        announcer = Agent("", greeting=offer, on_turn=on_turn, voice=voice, language=language.code)
        announcer = taking_over(announcer, self._active.agent, ["llm"])  # so that no model is loaded for it
        await self._host.lineups.load(announcer)
        ringing, person = asyncio.create_task(self._play_ringing()), None
        try:
            with suppress(NotAnswered, TimeoutError):
                person = await asyncio.wait_for(self._host.ring(destination, announcer), ring_seconds)
                await _until_decided(person, taken)
        finally:
            ringing.cancel()
            if person and not (taken.done() and taken.result()):
                person.send(HangUp("The call was not taken."))
        return person if person and not person.ended else None

    def join(self, person: Call) -> None:
        """Let the two hear each other, until either hangs up."""
        self._line.set_away("joined", True)
        person.send(SetAway("joined", True))
        self._line.forward_to = _at_agents_rate(lambda samples: person.send(PlayAudio(samples, relayed=True)))
        person.send(ForwardAudio(_at_agents_rate(self._line.playout.relay)))
        joined = self._jobs.start(person.wait_for_end())
        joined.add_done_callback(lambda _: self._end_both(person))

    def _end_both(self, person: Call) -> None:
        self._events.end(TRANSFERRED)
        person.send(HangUp(TRANSFERRED))

    async def _play_ringing(self) -> None:
        try:
            while True:
                self._line.playout.mix_in(tone := ringing_tone())
                await asyncio.sleep(len(tone) / AGENT_RATE)
        finally:
            self._line.playout.mix_in(silence(0))


def _at_agents_rate(play: Callable[[Samples], None]) -> Callable[[Samples], None]:
    converter = Converter(AGENT_RATE)
    return lambda samples: play(converter.convert(samples, CALLER_RATE))


async def _until_decided(person: Call, taken: asyncio.Future[bool]) -> None:
    """Return when the person has decided or hung up, or has let the time after the offer pass."""
    offered = asyncio.Event()

    def note_offer(event: Event) -> None:
        if isinstance(event, ReplyEnded | CallEnded):
            offered.set()

    async def patience() -> None:
        await offered.wait()
        await person.wait_for_end(DECIDE_SECONDS)

    if person.ended:
        return
    person.subscribe(note_offer)
    either: list[asyncio.Future[Any]] = [taken, waiting := asyncio.create_task(patience())]
    try:
        await asyncio.wait(either, timeout=LONGEST_OFFER_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    finally:
        waiting.cancel()
