"""Runs the one live reply. Each is one asyncio task, so cancelling it discards all of its work."""

import asyncio
from dataclasses import dataclass, field

from voice_server.call.composer import Composer
from voice_server.call.finished_turn import FinishedTurn, Words
from voice_server.call.shared_parts import SharedParts
from voice_server.call.verdicts import Verdicts
from voice_server.floor.actions import Phrase
from voice_server.jobs import Slot
from voice_server.journal import events, steering
from voice_server.journal.authoring import RequestPassedOn
from voice_server.speaking.audio_model import AudioModel
from voice_server.speaking.reply import Reply
from voice_server.task_group import TaskGroup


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
    changes: int  # how many the author had made when it was begun
    making: asyncio.Task[None] = field(init=False)
    words: Words = None
    planned: bool = False  # `words` is what it says


class Responder:
    """Performs the floor's `Prepare`, `Release`, `Say` and `Cancel`."""

    def __init__(
        self, parts: SharedParts, verdicts: Verdicts, composer: Composer, audio_model: AudioModel | None
    ) -> None:
        self._events, self._jobs, self._active = parts.events, parts.jobs, parts.active
        self._playout, self._notes, self._changes = parts.line.playout, parts.notes, parts.changes
        self._verdicts, self._composer, self._audio_model = verdicts, composer, audio_model
        self._replying, self._prefilling = Slot(parts.jobs), Slot(parts.jobs)
        self._is_timed = False  # a reply has ended the newest turn's gap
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
        composer, turn = self._composer, self._turn
        answers = bool(words and turn and turn.owed)
        reply = composer.new_reply(
            number, answers=answers, checked=composer.is_checked(notice), is_played=True
        )
        if turn and words:
            turn.owed = False
        self._live = _LiveReply(number, playing=True)
        self._replying.start(composer.announce(reply, words, notice, turn.ended.text if turn else ""))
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
        self._verdicts.read(event)
        turn = self._turn
        if turn and isinstance(event, events.ReplyStarted | events.ReplyEnded) and event.reply == turn.reply:
            turn.is_answered |= isinstance(event, events.ReplyStarted) or not event.cut
        self._is_timed |= isinstance(event, events.ReplyStarted) and event.answers
        match event:
            case events.TurnEnded():
                self._is_timed = False
                self._take(event)
            case RequestPassedOn(turn=number, text=text):
                self._take(events.TurnEnded(number, text, "text"))
                self._events.send(steering.AnswerRequested())
            case events.TurnReopened() if turn:
                turn.reopened = True
            case events.ReplyStarted(answers=True) | steering.ClientToolCalled() if (
                self._live and event.reply == self._live.number
            ):
                self._turn = None  # a further answer, which a client may ask for, is the model's own

    def _take(self, ended: events.TurnEnded) -> None:
        self._turn = self._verdicts.take(ended)
        if self._audio_model and self._turn.verdict:
            self._jobs.start(self._speak_for_model(self._audio_model, self._turn))

    async def _answer(self, live: _LiveReply, open_turn: str) -> None:
        """Guess, await the release and the turn's verdict, play the reply, and start its tools."""
        composer = self._composer
        async with TaskGroup() as group:
            draft = self._draft(group, live, open_turn, None) if open_turn and self._may_guess() else None
            await live.released.wait()
            turn, words = self._turn_for(live), None
            if turn and turn.verdict:
                hook = self._active.agent.on_turn
                if hook and not draft and not turn.verdict.done() and composer.may_work_ahead:
                    draft = self._draft(group, live, turn.ended.text, turn)  # the hook may be slow
                since, words = self._events.now(), await asyncio.shield(turn.verdict)
                self._events.send(events.Span("on_turn" if hook else "routing", since, reply=live.number))
            await self._changes.until_made()
            text, checked = turn.ended.text if turn else "", not (turn and turn.by_author)
            if (
                draft
                and checked
                and draft.planned
                and (draft.words, draft.changes) == (words, self._changes.count)
            ):
                reply = draft.reply
            else:
                if draft:
                    self._discard(draft, live)
                reply = composer.new_reply(live.number, answers=self._ends_gap(turn), checked=checked)
                group.create_task(composer.make(reply, words, text))
            await reply.adopt()
            live.playing = True
            self._playout.play(reply.utterance)
            await composer.start_tools(reply, text)

    def _turn_for(self, live: _LiveReply) -> FinishedTurn | None:
        """Return the turn that a released reply answers. One that the author asks for may answer none."""
        if not (turn := self._turn) or (turn.is_answered and self._notes.wants_reply):
            return None
        turn.reply = live.number
        return turn

    def _ends_gap(self, turn: FinishedTurn | None) -> bool:
        return not self._is_timed if turn else not self._notes.wants_reply

    def _may_guess(self) -> bool:
        if not self._composer.may_work_ahead:
            return False
        if self._active.engines.scheduler.load.sheds_speculation:
            self._events.send(events.Shed("speculation"))
            return False
        return not self._audio_model or self._audio_model.takes_guesses()

    def _draft(
        self, group: asyncio.TaskGroup, live: _LiveReply, text: str, turn: FinishedTurn | None
    ) -> _Draft:
        """Start making what the verdict on a turn will probably be. Without `turn`, that has not ended."""
        answers = not turn or self._ends_gap(turn)
        draft = _Draft(
            self._composer.new_reply(live.number, answers=answers, checked=True), self._changes.count
        )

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

    async def _speak_for_model(self, model: AudioModel, turn: FinishedTurn) -> None:
        """Ask for a reply if a verdict has words, which would otherwise wait for a full-duplex model."""
        assert turn.verdict
        words = await asyncio.shield(turn.verdict)
        if words and model.holds_floor and self._turn is turn and not self._replying.busy:
            self._events.send(steering.AnswerRequested())
