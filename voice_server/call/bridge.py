"""Puts a caller through to a person: rings them, tells them what it is about, and joins the two lines."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from voice_server.agent import Agent, TurnContext
from voice_server.audio.convert import Converter
from voice_server.audio.frames import AGENT_RATE, CALLER_RATE
from voice_server.audio.key_tones import ringing_tone
from voice_server.journal.commands import HangUp, SetAway
from voice_server.journal.events import TRANSFERRED, ReplyEnded
from voice_server.tools.call_control import NotAnswered

if TYPE_CHECKING:
    from voice_server.call.call import Call

DECIDE_SECONDS = 10  # after the offer has been heard
LONGEST_OFFER_SECONDS = 60
LONGEST_SUMMARY = 600


async def find_person(call: "Call", destination: str, summary: str, ring_seconds: float) -> "Call | None":
    """Voicemail answers too, so the person has to say that they take the call."""
    taken: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
    language = call.tongue.spoken

    async def on_turn(text: str, ctx: TurnContext) -> str:
        verdict = {"1": "yes", "2": "no"}.get(text.strip("#")) or language.cues.verdict_on(
            "Take the call?", text
        )
        if verdict in ("yes", "no") and not taken.done():
            taken.set_result(verdict == "yes")
        return "" if taken.done() else language.phrase("caller_waiting", summary="")

    assert call.backend.ring
    offer = language.phrase("caller_waiting", summary=summary[:LONGEST_SUMMARY])
    announcer = Agent("", greeting=offer, on_turn=on_turn, voice=call.tongue.voice, language=language.code)
    ringing, person = asyncio.create_task(_ring_in_their_ear(call)), None
    try:
        with suppress(NotAnswered, TimeoutError):
            person = await asyncio.wait_for(call.backend.ring(destination, announcer), ring_seconds)
            await _decision(person, taken)
    finally:
        ringing.cancel()
        if person and not (taken.done() and taken.result()):
            person.send(HangUp("The call was not taken."))
    return person if person and not person.journal.ended else None


async def join(call: "Call", person: "Call") -> None:
    """Until either hangs up."""
    ends = [asyncio.create_task(each.journal.wait_for_end()) for each in (call, person)]
    for speaker, listener in ((call, person), (person, call)):
        _patch(speaker, listener)
    try:
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for each in (call, person):
            each.send(HangUp(TRANSFERRED))


def _patch(speaker: "Call", listener: "Call") -> None:
    converter = Converter(AGENT_RATE)
    speaker.send(SetAway("joined", True))
    speaker.audio_input.also_to = lambda samples: listener.playout.relay(
        converter.convert(samples, CALLER_RATE)
    )


async def _decision(person: "Call", taken: asyncio.Future[bool]) -> None:
    async def patience() -> None:
        async for event in person.journal.follow():
            if isinstance(event, ReplyEnded):
                await person.journal.wait_for_end(DECIDE_SECONDS)
                return

    waiting = asyncio.create_task(patience())
    either: list[asyncio.Future[Any]] = [taken, waiting]
    try:
        await asyncio.wait(either, timeout=LONGEST_OFFER_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    finally:
        waiting.cancel()


async def _ring_in_their_ear(call: "Call") -> None:
    try:
        while True:
            call.playout.murmur(tone := ringing_tone())
            await asyncio.sleep(len(tone) / AGENT_RATE)
    finally:
        call.playout.murmur(np.zeros(0, np.float32))
