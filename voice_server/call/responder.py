"""Runs the one live reply. Each is one asyncio task, so cancelling it discards all of its work."""

import asyncio
from dataclasses import dataclass, field

from voice_server.audio.playout import Playout
from voice_server.call.composer import Composer
from voice_server.call.hooks import Words
from voice_server.call.verdicts import FinishedTurn, Verdicts
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.floor.actions import Phrase
from voice_server.jobs import Jobs, Slot
from voice_server.journal import events, steering
from voice_server.journal.sink import EventSink
from voice_server.speaking.audio_model import AudioModel
from voice_server.speaking.reply import Reply


@dataclass
class _LiveReply:
    """How far the live reply has come."""

    number: int
    released: asyncio.Event = field(default_factory=asyncio.Event)
    playing: bool = False  # the playout has it, and will send its `reply_ended`


@dataclass
class _Draft:
    """A reply that is being made before the turn's verdict is known."""

    reply: Reply
    making: asyncio.Task[None] = field(init=False)
    words: Words = None
    planned: bool = False  # `words` is what it says


class Responder:
    """Performs the floor's `Prepare`, `Release`, `Say` and `Cancel`."""

    def __init__(
        self,
        events: EventSink,
        jobs: Jobs,
        active: ActiveAgent,
        playout: Playout,
        verdicts: Verdicts,
        composer: Composer,
        audio_model: AudioModel | None,
    ) -> None:
        self._events, self._jobs, self._active, self._playout = events, jobs, active, playout
        self._verdicts, self._composer, self._audio_model = verdicts, composer, audio_model
        self._replying, self._prefilling = Slot(jobs), Slot(jobs)
        self._live: _LiveReply | None = None
        self._turn: FinishedTurn | None = None  # the newest, until its answer begins

    def prepare(self, number: int, open_turn: str) -> None:
        """Start a reply. With the words of an `open_turn`, it is a guess until it is released."""
        self._prefilling.cancel()
        self._live = _LiveReply(number)
        self._replying.start(self._answer(self._live, open_turn))

    def release(self) -> None:
        assert self._live
        self._live.released.set()

    def say(self, number: int, words: str | Phrase, notice: int | None) -> None:
        """Start a reply of fixed words, and play it."""
        reply = self._composer.new_reply(number, answers=bool(self._turn and self._turn.owed))
        if self._turn:
            self._turn.owed = False
        self._live = _LiveReply(number, playing=True)
        self._replying.start(self._announce(reply, words, notice))
        self._playout.play(reply.utterance)

    def cancel(self) -> None:
        live, self._live = self._live, None
        self._replying.cancel()
        self._playout.cut()
        if live and not live.playing:
            if self._audio_model:
                self._audio_model.withdraw(live.number)
            if live.released.is_set():
                self._events.send(events.ReplyWithdrawn(live.number))

    def prefill(self, open_turn: str = "") -> None:
        """Warm the chat model's prompt cache, if it has nothing else to do."""
        if self._composer.wants_prefill and not self._replying.busy and not self._prefilling.busy:
            self._prefilling.start(self._composer.prefill(open_turn))

    def stop_prefill(self) -> None:
        self._prefilling.cancel()

    def close(self) -> None:
        self._composer.close()

    def read(self, event: events.Event) -> None:
        self._composer.read(event)
        match event:
            case events.CallConnected():
                self._verdicts.greet()
            case events.TurnEnded():
                self._turn = self._verdicts.take(event)
                if self._audio_model and self._turn.verdict:
                    self._jobs.start(self._speak_for_model(self._audio_model, self._turn))
            case events.TurnReopened() if self._turn:
                self._turn.reopened = True
            case events.ReplyStarted(answers=True) | steering.ClientToolCalled() if (
                self._live and event.reply == self._live.number
            ):
                self._turn = None  # a further answer, which a client may ask for, is the model's own

    async def _answer(self, live: _LiveReply, open_turn: str) -> None:
        """Guess, await the release and the turn's verdict, play the reply, and start its tools."""
        composer = self._composer
        async with asyncio.TaskGroup() as group:
            draft = None
            if open_turn and self._may_guess():
                draft = self._draft(group, live, open_turn, None)
            await live.released.wait()
            turn, words = self._turn, None
            text = turn.ended.text if turn else ""
            if turn and turn.verdict:
                hook = self._active.agent.on_turn
                if hook and not draft and not turn.verdict.done():  # the hook may be slow
                    draft = self._draft(group, live, text, turn)
                since, words = self._events.now(), await asyncio.shield(turn.verdict)
                self._events.send(events.Span("on_turn" if hook else "routing", since, reply=live.number))
            if draft and draft.planned and draft.words == words and draft.reply.agent is self._active.agent:
                reply = draft.reply
            else:
                if draft:
                    self._discard(draft, live)
                group.create_task(composer.make(reply := composer.new_reply(live.number), words, text))
            live.playing = True
            self._playout.play(reply.utterance)
            await composer.start_tools(reply, text)

    def _may_guess(self) -> bool:
        if self._active.engines.scheduler.load.sheds_speculation:
            self._events.send(events.Shed("speculation"))
            return False
        return not self._audio_model or self._audio_model.takes_guesses()

    def _draft(
        self, group: asyncio.TaskGroup, live: _LiveReply, text: str, turn: FinishedTurn | None
    ) -> _Draft:
        """Start making what the verdict on a turn will probably be. Without `turn`, that has not ended."""
        draft = _Draft(self._composer.new_reply(live.number))

        async def make() -> None:
            draft.words, draft.planned = await self._verdicts.guess(text, turn)
            if not draft.planned:
                return
            is_open = None if turn else lambda: not live.released.is_set()
            await self._composer.make(draft.reply, draft.words, text, is_open)

        draft.making = group.create_task(make())
        return draft

    def _discard(self, draft: _Draft, live: _LiveReply) -> None:
        draft.making.cancel()
        if self._audio_model:
            self._audio_model.withdraw(live.number)

    async def _announce(self, reply: Reply, words: str | Phrase, notice: int | None) -> None:
        if await self._composer.retell(reply, words, notice):
            await self._composer.start_tools(reply, self._turn.ended.text if self._turn else "")
        else:
            await self._composer.make(reply, words, "")

    async def _speak_for_model(self, model: AudioModel, turn: FinishedTurn) -> None:
        """Ask for a reply if a verdict has words, which would otherwise wait for a full-duplex model."""
        assert turn.verdict
        words = await asyncio.shield(turn.verdict)
        if words and model.holds_floor and self._turn is turn and not self._replying.busy:
            self._events.send(steering.AnswerRequested())
