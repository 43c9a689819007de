"""Joins the parts: the journal's events go through the floor, and its actions are carried out."""

import asyncio
from contextlib import closing
from dataclasses import asdict, replace
from typing import assert_never

from voice_server.call.call import Call
from voice_server.call.control import LAST_WORD_SECONDS
from voice_server.engines.protocols import Chat
from voice_server.floor import actions
from voice_server.floor.actions import Do
from voice_server.floor.floor import decision, step
from voice_server.floor.policy import Policy
from voice_server.floor.state import Floor, State
from voice_server.journal import events, steering
from voice_server.journal.commands import HangUp

from .audio_models.upstream import Upstream
from .authors_floor import AuthorsFloor
from .listening.cleaning import Cleaner
from .listening.judge import Judge
from .listening.listener import Listener
from .listening.transcriber import Transcriber
from .murmurs import Murmurs
from .responder import Responder
from .slot import Slot


async def converse(call: Call, policy: Policy, upstream: Upstream | None = None) -> None:
    if call.agent.floor_policy:
        await AuthorsFloor(call).run()
        return
    policy = replace(policy, idle_timeout=call.agent.idle_timeout, longest_turn=call.settings.longest_turn)
    call.journal.record(events.PolicyChosen(asdict(policy)))
    with closing(call.engines.chat_model.open()) as chat:
        async with asyncio.TaskGroup() as group:
            if upstream:
                call.model_calls_tools = lambda: upstream.can_call_tools and upstream.answers()
                group.create_task(upstream.run())
            await _Conversation(call, policy, group, chat, upstream).run()


class _Conversation:
    def __init__(
        self, call: Call, policy: Policy, group: asyncio.TaskGroup, chat: Chat, upstream: Upstream | None
    ) -> None:
        self._call, self._floor = call, Floor(policy)
        judge = Judge(call, duplex=policy.duplex)
        self._transcriber = Transcriber(call, group, judge, partials=policy.works_early)
        self._responder = Responder(call, group, chat, upstream, streamed=policy.works_early)
        self._murmurs = Murmurs(call)
        self._timer, self._farewell = Slot(group), Slot(group)
        self._turns = 0
        cancel_echo = policy.duplex and call.settings.echo_cancellation
        cleaner = Cleaner(cancel_echo=cancel_echo, suppress_noise=call.settings.noise_suppression)
        group.create_task(Listener(call, self._transcriber, judge, cleaner, upstream).run())
        if policy.murmur_every:
            group.create_task(self._murmurs.prepare())

    async def run(self) -> None:
        try:
            async for event in self._call.journal.follow():
                if self._call.journal.ended:  # a turn that ended now would be lost, with its recognition
                    break
                self._decide(event)
                self._work_ahead(event)
        finally:
            turn = self._floor.turn
            self._call.last_words = self._transcriber.leave(turn.earlier if turn and turn.reopened else "")

    def _decide(self, event: events.Event) -> None:
        before = self._floor
        self._floor, wanted = step(before, event)
        if decided := decision(before, self._floor):
            self._call.journal.record(decided)
        if self._floor.due != before.due or isinstance(event, events.TimerFired):
            self._timer.cancel()
            if self._floor.due is not None:
                self._timer.start(self._ring(self._floor.due))
        for action in wanted:
            self._perform(action)

    def _perform(self, action: actions.Action) -> None:
        journal, playout = self._call.journal, self._call.playout
        match action:
            case actions.Transcribe(revision):
                self._responder.stop_prefill()
                self._transcriber.transcribe(revision)
            case actions.EndTurn(text, source):
                if source == "speech":
                    self._transcriber.close_turn(self._floor.revision)
                self._turns += 1
                journal.record(events.TurnEnded(self._turns, text, source))
                self._responder.turn_ended(text)
            case Do.DROP_TURN:
                self._transcriber.close_turn(self._floor.revision)
                journal.record(events.TurnDropped())
            case Do.REOPEN_TURN:
                journal.record(events.TurnReopened(self._turns))
                self._turns -= 1
                self._responder.turn_reopened()
            case actions.Prepare(reply, open_turn):
                self._responder.prepare(reply, open_turn)
            case actions.Release(reply):
                journal.record(events.ReplyReleased(reply))
                self._responder.release()
            case actions.Say(reply, words, notice):
                if notice is not None:
                    journal.record(events.NoticeTaken(notice, reply))
                journal.record(events.ReplyReleased(reply))
                self._responder.say(reply, words)
            case actions.Cancel():
                self._responder.cancel()
            case Do.DUCK:
                playout.duck()
            case Do.HOLD:
                playout.hold()
            case Do.RESUME:
                playout.resume()
            case Do.MURMUR:
                self._murmurs.play()
            case Do.HANG_UP:
                self._farewell.start(self._hang_up())
            case _:
                assert_never(action)

    def _work_ahead(self, event: events.Event) -> None:
        if isinstance(event, events.Transcript) and event.text and self._call.shelf:
            self._call.shelf.look_up(event.text)
        match event:
            case events.CallConnected():
                self._responder.greet()
            case events.ReplyStarted(answers=True) | steering.ClientToolCalled(reply=int()):
                self._responder.turn_answered(event.reply)
            case events.CallStarted() | events.ReplyEnded():
                self._responder.prefill()
            case events.Transcript(text=text) if self._floor.state is State.CALLER:
                self._responder.prefill(text)

    async def _ring(self, due: float) -> None:
        await asyncio.sleep(due - self._call.journal.now())
        self._call.journal.record(events.TimerFired(due))

    async def _hang_up(self) -> None:
        await asyncio.sleep(LAST_WORD_SECONDS)
        self._call.send(HangUp(events.NOBODY_SPOKE))
