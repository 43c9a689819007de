"""Joins the parts: the journal's events go through the floor, and its actions are carried out."""

import asyncio
from contextlib import closing
from typing import assert_never

from voice_server.call.call import Call
from voice_server.engines.protocols import Chat
from voice_server.floor import actions
from voice_server.floor.floor import Floor, State, step
from voice_server.floor.policy import Policy
from voice_server.journal import events

from .listening.end_of_turn import doubt
from .listening.listener import Listener
from .listening.transcriber import Transcriber
from .responder import Responder
from .slot import Slot


async def converse(call: Call, policy: Policy) -> None:
    with closing(call.engines.chat_model.open()) as chat:
        async with asyncio.TaskGroup() as group:
            await _Conversation(call, policy, group, chat).run()


class _Conversation:
    def __init__(self, call: Call, policy: Policy, group: asyncio.TaskGroup, chat: Chat) -> None:
        self._call, self._floor = call, Floor(policy)
        self._transcriber = Transcriber(call, group, partials=policy.works_early, doubt=doubt)
        self._responder = Responder(call, group, chat, streamed=policy.works_early)
        self._timer = Slot(group)
        self._turns = 0
        group.create_task(Listener(call, self._transcriber).run())

    async def run(self) -> None:
        try:
            async for event in self._call.journal.follow():
                self._decide(event)
                self._work_ahead(event)
        finally:
            self._transcriber.close_turn(self._floor.revision)

    def _decide(self, event: events.Event) -> None:
        before = self._floor
        self._floor, wanted = step(before, event)
        if self._floor.state is not before.state:
            self._call.journal.record(events.FloorChanged(self._floor.state, self._floor.reason))
        if self._floor.due != before.due:
            self._timer.cancel()
            if self._floor.due is not None:
                self._timer.start(self._ring(self._floor.due))
        for action in wanted:
            self._perform(action)

    def _perform(self, action: actions.Action) -> None:
        match action:
            case actions.Transcribe(revision):
                self._responder.stop_prefill()
                self._transcriber.transcribe(revision)
            case actions.EndTurn(text, source):
                if source == "speech":
                    self._transcriber.close_turn(self._floor.revision)
                self._turns += 1
                self._call.journal.record(events.TurnEnded(self._turns, text, source))
                self._responder.turn_ended(text)
            case actions.DropTurn():
                self._transcriber.close_turn(self._floor.revision)
                self._call.journal.record(events.TurnDropped())
            case actions.Prepare(reply, open_turn):
                self._responder.prepare(reply, open_turn)
            case actions.Release():
                self._responder.release()
            case actions.Say(reply, text):
                self._responder.say(reply, text)
            case actions.Cancel():
                self._responder.cancel()
            case _:
                assert_never(action)

    def _work_ahead(self, event: events.Event) -> None:
        match event:
            case events.CallConnected() if self._call.agent.greeting:
                self._call.journal.record(events.SayRequested(self._call.agent.greeting))
            case events.CallStarted() | events.ReplyEnded():
                self._responder.prefill()
            case events.Transcript(text=text) if self._floor.state is State.CALLER:
                self._responder.prefill(text)

    async def _ring(self, due: float) -> None:
        await asyncio.sleep(due - self._call.journal.now())
        self._call.journal.record(events.TimerFired(due))
