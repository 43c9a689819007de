"""Owns the agent's side of a call: its one live reply, and the model's prompt cache."""

import asyncio
import secrets
from contextlib import suppress
from dataclasses import replace

from voice_server.call.call import Call
from voice_server.call.client_tools import as_notes
from voice_server.call.shelf import Findings, Shelf
from voice_server.engines.protocols import Chat, Message
from voice_server.engines.scheduler import Priority, working
from voice_server.floor.actions import Phrase
from voice_server.journal.events import ReplyWithdrawn, Retrieved, SayRequested, Shed, Span
from voice_server.journal.steering import AnswerRequested, ClientToolCalled

from .audio_models.upstream import Upstream
from .reply import Reply
from .slot import Slot
from .turn_hook import TurnHook

Words = str | Phrase | None  # None leaves them to the model


class Responder:
    def __init__(
        self, call: Call, group: asyncio.TaskGroup, chat: Chat, upstream: Upstream | None, *, streamed: bool
    ) -> None:
        self._upstream = upstream
        self._call, self._group, self._chat, self._streamed = call, group, chat, streamed
        self._making, self._gating, self._prefilling = Slot(group), Slot(group), Slot(group)
        self._reply: Reply | None = None
        self._put_off: Reply | None = None  # under strain, it is made only once it is released
        self._turn, self._reopened = "", asyncio.Event()
        self._verdict: asyncio.Task[Words] | None = None  # on the newest turn that has ended
        self._guesses: list[Words] = []  # what the live reply says, once that is planned
        self._starting: asyncio.Task[None] | None = None
        self._turns_ended = self._prepared_at = 0  # a turn may end while its guess is being planned
        self._owed = False  # a turn was answered with silence, so the next words are its answer
        self._gated: int | None = None  # the reply that is released, and waits for the verdict

    def prepare(self, number: int, open_turn: str) -> None:
        self._prefilling.cancel()
        self._reply = Reply(self._call, number, streamed=self._streamed, guess=bool(open_turn))
        self._guesses, self._prepared_at = [] if self._call.desk else [None], self._turns_ended
        if open_turn and self._call.engines.scheduler.load.sheds_speculation:
            self._call.journal.record(Shed("speculation"))
            self._put_off = self._reply
        elif open_turn and self._upstream and not self._upstream.takes_guesses():
            self._put_off = self._reply
        else:
            self._making.start(self._make_as_planned(self._reply, open_turn))

    def greet(self) -> None:
        if self._call.agent.on_start:
            self._starting = self._group.create_task(self._start())
        else:
            self._open_with(self._call.agent.greeting)

    def release(self) -> None:
        assert self._reply
        if self._put_off is self._reply:
            self.prepare(self._reply.utterance.reply, "")
        if self._verdict:
            self._gated = self._reply.utterance.reply
            self._gating.start(self._release_after(self._verdict, self._reply))
        else:
            self._call.playout.play(self._reply.utterance)
            self._gating.start(self._pass_on_calls(self._reply))

    def say(self, number: int, words: str | Phrase) -> None:
        self._reply = Reply(self._call, number, streamed=self._streamed, answers=self._owed)
        self._owed = False
        self._making.start(self._announce(self._reply, words))
        self._call.playout.play(self._reply.utterance)

    def cancel(self) -> None:
        self._making.cancel()
        self._gating.cancel()
        self._call.playout.cut()
        if self._upstream and self._reply:
            self._upstream.withdraw(self._reply.utterance.reply)
        if self._gated is not None:
            self._call.journal.record(ReplyWithdrawn(self._gated))
            self._gated = None

    def turn_ended(self, text: str) -> None:
        """The hook and the desk act on the world, so they see no guess, and no interruption stops them."""
        self._turn, self._reopened = text, asyncio.Event()
        self._turns_ended, self._owed, self._verdict = self._turns_ended + 1, False, None
        if self._call.agent.on_turn or self._call.desk or (self._starting and not self._starting.done()):
            self._verdict = self._group.create_task(self._judge(text, TurnHook(self._call), self._reopened))

    def turn_reopened(self) -> None:
        """A slow hook may still be at work on the first half of it."""
        self._reopened.set()

    def turn_answered(self, reply: int | None) -> None:
        """A further answer, which a client may ask for, is the model's own."""
        if self._reply and reply == self._reply.utterance.reply:
            self._verdict, self._turn = None, ""

    def prefill(self, open_turn: str = "") -> None:
        can_spare = not self._call.engines.scheduler.load.sheds_partials
        can_spare &= not (self._upstream and self._upstream.is_up)
        if self._streamed and can_spare and not self._making.busy and not self._prefilling.busy:
            self._prefilling.start(self._prefill(self._call.history.prompt(open_turn or "So")))

    def stop_prefill(self) -> None:
        self._prefilling.cancel()

    async def _prefill(self, messages: list[Message]) -> None:
        with working(Priority.AHEAD), suppress(Exception):  # a real fault shows when the reply is asked for
            await self._chat.prefill(as_notes(messages))

    async def _start(self) -> None:
        agent = self._call.agent
        words = await TurnHook(self._call).run("on_start", agent.on_start)
        if self._call.agent is agent or words:  # one that it has handed over to has said its own
            self._open_with(
                self._call.tongue.apology if isinstance(words, Phrase) else words or agent.greeting
            )

    def _open_with(self, words: str | None) -> None:
        if words:
            self._call.journal.record(SayRequested(words, self._call.agent.greeting_interruptible))

    async def _judge(self, text: str, hook: TurnHook, reopened: asyncio.Event) -> Words:
        call = self._call
        if self._starting:
            await asyncio.wait([self._starting])
        words = await hook.run("on_turn", call.agent.on_turn, call.dictation.reveal(text))
        if words is None and call.desk and not reopened.is_set():
            self._owed = (words := await call.desk.take(text)) == ""
        if (
            words
            and self._upstream
            and self._upstream.holds_floor
            and self._turn == text
            and not self._making.busy
        ):
            call.send(AnswerRequested())  # or they would wait for the model to speak
        return words

    async def _make_as_planned(self, reply: Reply, open_turn: str) -> None:
        desk, text, words = self._call.desk, open_turn or self._turn, None
        if (
            desk
            and self._verdict
            and not open_turn
            and (self._verdict.done() or not self._call.agent.on_turn)
        ):
            words = await asyncio.shield(self._verdict)
        elif desk and text:
            words = (await desk.plan(text, turn_has_ended=not open_turn)).words
        self._guesses = [words]
        await self._make(reply, words, open_turn)

    async def _compose(self, reply: Reply, open_turn: str) -> None:
        call, findings = self._call, None
        if call.shelf and (text := open_turn or self._turn):
            findings = await self._retrieve(call.shelf, text, reply.utterance.reply)
        if self._upstream and self._upstream.answers():
            notes = findings.note if findings else ""
            if await reply.relay(self._upstream.respond(reply.utterance.reply, notes)):
                return
        if (
            findings
            and call.engines.chat_model.small
            and (words := findings.words_for_a_small_model(call.tongue.spoken))
        ):
            await reply.say(words)
            return
        prompt = call.history.prompt(open_turn if self._prepared_at == self._turns_ended else "")
        grounded = findings and not call.engines.chat_model.small
        await reply.generate(self._chat, findings.added_to(prompt) if findings and grounded else prompt)

    async def _retrieve(self, shelf: Shelf, text: str, number: int) -> Findings | None:
        journal, since = self._call.journal, self._call.journal.now()
        try:
            findings = await asyncio.shield(shelf.look_up(text))
        except Exception as error:
            self._call.report("documents", error)
            return None
        journal.record(Span("retrieval", since, reply=number))
        journal.record(Retrieved(number, tuple(dict.fromkeys(each.source for each in findings.passages))))
        return findings

    async def _announce(self, reply: Reply, words: str | Phrase) -> None:
        upstream = self._upstream
        retelling = (
            upstream.retell(reply.utterance.reply, words) if upstream and isinstance(words, str) else None
        )
        if retelling and await reply.relay(retelling):
            await self._pass_on_calls(reply)
        else:
            await self._make(reply, words)

    async def _make(self, reply: Reply, words: Words, open_turn: str = "") -> None:
        agent = self._call.agent
        match words:
            case None:
                await self._compose(reply, open_turn)
            case Phrase.APOLOGY:
                await reply.apologise()
            case Phrase():
                name = "idle_prompt" if words is Phrase.IDLE_PROMPT else "idle_goodbye"
                await reply.say(getattr(agent, name) or self._call.tongue.spoken.phrase(name))
            case _:
                await reply.say(words)

    async def _release_after(self, verdict: asyncio.Task[Words], reply: Reply) -> None:
        number, since = reply.utterance.reply, self._call.journal.now()
        words = await asyncio.shield(verdict)
        self._call.journal.record(
            Span("on_turn" if self._call.agent.on_turn else "routing", since, reply=number)
        )
        if words not in self._guesses or reply.agent is not self._call.agent:
            if self._upstream:
                self._upstream.withdraw(number)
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
            task = call.desk.dispatch(turn or thought.text, replace(thought, calls=own))
            if task and self._upstream:
                self._upstream.started(task, own)
