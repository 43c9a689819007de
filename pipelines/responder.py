"""Owns the agent's side of a call: its one live reply, and the model's prompt cache."""

import asyncio
from contextlib import suppress

from voice_server.call.call import Call
from voice_server.engines.protocols import Chat, Message
from voice_server.engines.scheduler import Priority, working
from voice_server.floor.actions import Phrase
from voice_server.journal.events import Span

from .reply import Reply
from .slot import Slot
from .turn_hook import TurnHook

Words = str | Phrase | None  # None leaves them to the model


class Responder:
    def __init__(self, call: Call, group: asyncio.TaskGroup, chat: Chat, *, streamed: bool) -> None:
        self._call, self._group, self._chat, self._streamed = call, group, chat, streamed
        self._making, self._gating, self._prefilling = Slot(group), Slot(group), Slot(group)
        self._reply: Reply | None = None
        self._turn, self._reopened = "", asyncio.Event()
        self._verdict: asyncio.Task[Words] | None = None  # on the newest turn that has ended
        self._guesses: list[Words] = []  # what the live reply says, once that is planned

    def prepare(self, number: int, open_turn: str) -> None:
        self._prefilling.cancel()
        self._reply = Reply(self._call, number, streamed=self._streamed, guess=bool(open_turn))
        self._guesses = [] if self._call.desk else [None]
        if self._call.desk:
            self._making.start(self._make_as_planned(self._reply, open_turn))
        else:
            self._making.start(self._reply.generate(self._chat, self._call.history.prompt(open_turn)))

    def release(self) -> None:
        assert self._reply
        if self._verdict:
            self._gating.start(self._release_after(self._verdict, self._reply))
        else:
            self._call.playout.play(self._reply.utterance)

    def say(self, number: int, words: str | Phrase) -> None:
        self._reply = Reply(self._call, number, streamed=self._streamed, answers=False)
        self._making.start(self._make(self._reply, words))
        self._call.playout.play(self._reply.utterance)

    def cancel(self) -> None:
        self._making.cancel()
        self._gating.cancel()
        self._call.playout.cut()

    def turn_ended(self, text: str) -> None:
        """The hook and the desk act on the world, so they see no guess, and no interruption stops them."""
        self._turn, self._reopened = text, asyncio.Event()
        if self._call.agent.on_turn or self._call.desk:
            self._verdict = self._group.create_task(self._judge(text, TurnHook(self._call), self._reopened))

    def turn_reopened(self) -> None:
        """A slow hook may still be at work on the first half of it."""
        self._reopened.set()

    def prefill(self, open_turn: str = "") -> None:
        if self._streamed and not self._making.busy and not self._prefilling.busy:
            self._prefilling.start(self._prefill(self._call.history.prompt(open_turn or "So")))

    def stop_prefill(self) -> None:
        self._prefilling.cancel()

    async def _prefill(self, messages: list[Message]) -> None:
        with working(Priority.AHEAD), suppress(Exception):  # a real fault shows when the reply is asked for
            await self._chat.prefill(messages)

    async def _judge(self, text: str, hook: TurnHook, reopened: asyncio.Event) -> Words:
        if (words := await hook.run(text)) is None and self._call.desk and not reopened.is_set():
            return await self._call.desk.take(text)
        return words

    async def _make_as_planned(self, reply: Reply, open_turn: str) -> None:
        assert self._call.desk
        if self._verdict and not open_turn and (self._verdict.done() or not self._call.agent.on_turn):
            words = await asyncio.shield(self._verdict)
        else:
            words = (await self._call.desk.plan(open_turn or self._turn, turn_has_ended=not open_turn)).words
        self._guesses = [words]
        await self._make(reply, words, open_turn)

    async def _make(self, reply: Reply, words: Words, open_turn: str = "") -> None:
        agent, desk = self._call.agent, self._call.desk
        match words:
            case None:
                prompt = self._call.history.prompt(open_turn)
                await reply.generate(self._chat, prompt, desk.fast_models_tools if desk else ())
            case Phrase.APOLOGY:
                await reply.apologise()
            case Phrase():
                await reply.say(agent.idle_prompt if words is Phrase.IDLE_PROMPT else agent.idle_goodbye)
            case _:
                await reply.say(words)

    async def _release_after(self, verdict: asyncio.Task[Words], reply: Reply) -> None:
        number, since = reply.utterance.reply, self._call.journal.now()
        words = await asyncio.shield(verdict)
        self._call.journal.record(
            Span("on_turn" if self._call.agent.on_turn else "routing", since, reply=number)
        )
        if words not in self._guesses:
            reply = Reply(self._call, number, streamed=self._streamed)
            self._making.start(self._make(reply, words))
        self._call.playout.play(reply.utterance)
        if self._call.desk and words is None and (thought := await reply.thought).calls:
            self._call.desk.dispatch(self._turn, thought)
