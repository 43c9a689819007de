"""Owns the agent's side of a call: its one live reply, and the model's prompt cache."""

import asyncio
import secrets
from contextlib import suppress
from dataclasses import replace

from voice_server.call.call import Call
from voice_server.call.client_tools import as_notes
from voice_server.engines.protocols import Chat, Message
from voice_server.engines.scheduler import Priority, working
from voice_server.floor.actions import Phrase
from voice_server.journal.events import ReplyWithdrawn, Span
from voice_server.journal.steering import ClientToolCalled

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
        self._gated: int | None = None  # the reply that is released, and waits for the verdict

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
            self._gated = self._reply.utterance.reply
            self._gating.start(self._release_after(self._verdict, self._reply))
        else:
            self._call.playout.play(self._reply.utterance)
            self._gating.start(self._pass_on_calls(self._reply))

    def say(self, number: int, words: str | Phrase) -> None:
        self._reply = Reply(self._call, number, streamed=self._streamed, answers=False)
        self._making.start(self._make(self._reply, words))
        self._call.playout.play(self._reply.utterance)

    def cancel(self) -> None:
        self._making.cancel()
        self._gating.cancel()
        self._call.playout.cut()
        if self._gated is not None:
            self._call.journal.record(ReplyWithdrawn(self._gated))
            self._gated = None

    def turn_ended(self, text: str) -> None:
        """The hook and the desk act on the world, so they see no guess, and no interruption stops them."""
        self._turn, self._reopened = text, asyncio.Event()
        if self._call.agent.on_turn or self._call.desk:
            self._verdict = self._group.create_task(self._judge(text, TurnHook(self._call), self._reopened))

    def turn_reopened(self) -> None:
        """A slow hook may still be at work on the first half of it."""
        self._reopened.set()

    def turn_answered(self, reply: int | None) -> None:
        """A further answer, which a client may ask for, is the model's own."""
        if self._reply and reply == self._reply.utterance.reply:
            self._verdict, self._turn = None, ""

    def prefill(self, open_turn: str = "") -> None:
        if self._streamed and not self._making.busy and not self._prefilling.busy:
            self._prefilling.start(self._prefill(self._call.history.prompt(open_turn or "So")))

    def stop_prefill(self) -> None:
        self._prefilling.cancel()

    async def _prefill(self, messages: list[Message]) -> None:
        with working(Priority.AHEAD), suppress(Exception):  # a real fault shows when the reply is asked for
            await self._chat.prefill(as_notes(messages))

    async def _judge(self, text: str, hook: TurnHook, reopened: asyncio.Event) -> Words:
        if (words := await hook.run(text)) is None and self._call.desk and not reopened.is_set():
            return await self._call.desk.take(text)
        return words

    async def _make_as_planned(self, reply: Reply, open_turn: str) -> None:
        assert self._call.desk
        if self._verdict and not open_turn and (self._verdict.done() or not self._call.agent.on_turn):
            words = await asyncio.shield(self._verdict)
        elif text := open_turn or self._turn:
            words = (await self._call.desk.plan(text, turn_has_ended=not open_turn)).words
        else:
            words = None
        self._guesses = [words]
        await self._make(reply, words, open_turn)

    async def _make(self, reply: Reply, words: Words, open_turn: str = "") -> None:
        agent = self._call.agent
        match words:
            case None:
                await reply.generate(self._chat, self._call.history.prompt(open_turn))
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
        self._gated = None
        self._call.playout.play(reply.utterance)
        if words is None:
            await self._pass_on_calls(reply)

    async def _pass_on_calls(self, reply: Reply) -> None:
        call, turn, clients = self._call, self._turn, self._call.client_tools
        thought = await asyncio.shield(reply.thought)
        for wanted in [each for each in thought.calls if each in clients]:
            key = f"call_{secrets.token_hex(12)}"
            call.journal.record(ClientToolCalled(key, wanted.name, wanted.arguments, reply.utterance.reply))
        own = [each for each in thought.calls if each not in clients]
        if own and call.desk and call.desk.fast_models_tools:
            call.desk.dispatch(turn, replace(thought, calls=own))
