"""Journals for the commands and pages that read them."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import cache

from scenarios import STORY
from tooled import LOOK_UP, Shop

from voice_server.errors import StoreError
from voice_server.journal.events import CallEnded, Span, SpeechPaused, SpeechStarted, TurnEnded
from voice_server.settings import Settings
from voice_server.store.database import open_database
from voice_server.store.journal_writer import JournalWriter
from voice_server.testing import FakeChatModel, run

HOSTILE = '=1+1 <img src=x onerror="alert(1)"> \x1b[2J [bold]é,"'


@cache
def conversation():
    """A task, an interruption and a typed turn, in 40 seconds."""

    async def converse():
        async with Shop(seconds=4).call(
            LOOK_UP, chat_model=FakeChatModel(["Fine.", STORY, "We close at six."])
        ) as caller:
            await caller.ask("where is my order?")
            await caller.wait()
            await caller.say("tell me a story.")
            await caller.interrupt("stop, when do you close?", after=3)
            await caller.ask(HOSTILE, typed=True)
            await caller.ask("thanks a lot.")
            await asyncio.sleep(40.5 - caller.now)
            return caller

    return run(converse()).events()


def repeated(journal, times, seconds=40):
    """The same conversation again and again, as one call."""
    start, body = journal[:3], [event for event in journal[3:] if not isinstance(event, CallEnded)]

    def later(event, count):
        fields = {"at": event.at + count * seconds}
        if isinstance(event, Span | SpeechStarted | SpeechPaused):
            fields["since"] = event.since + count * seconds
        for name in ("reply", "turn"):
            if getattr(event, name, None) is not None:
                fields[name] = getattr(event, name) + count * sum(isinstance(e, TurnEnded) for e in body) * (
                    1 + (name == "reply")
                )
        return replace(
            event, **fields | ({"task": f"{event.task}{count}"} if getattr(event, "task", None) else {})
        )

    return [
        *start,
        *(later(event, count) for count in range(times) for event in body),
        CallEnded("Gone.", at=times * seconds + 1),
    ]


def store(data_dir, call_id, journal, started=1.9e9, agent="shop.py"):
    async def write():
        async with open_database(Settings(data_dir=data_dir)) as database:
            database.now = lambda: started + journal[-1].at
            writer = JournalWriter(
                database, {"id": call_id, "agent": agent}, started, lambda _: None, words=True
            )
            with suppress(StoreError):  # a long one may still be landing, which closing waits for
                await writer.catch_up(journal)

    asyncio.run(write())
