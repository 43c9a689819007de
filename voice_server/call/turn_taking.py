"""Performs the floor's actions on the listening and the speaking side."""

from collections.abc import Callable
from typing import assert_never

from voice_server.audio.playout import Playout
from voice_server.call.ending import Ending
from voice_server.call.responder import Responder
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.floor import actions
from voice_server.floor.actions import Do
from voice_server.floor.state import Floor, State
from voice_server.jobs import Jobs
from voice_server.journal import events
from voice_server.journal.sink import EventSink
from voice_server.journal.steering import DiscardRequested
from voice_server.listening.listener import Listener
from voice_server.speaking.audio_model import AudioModel
from voice_server.speaking.call_voice import CallVoice
from voice_server.speaking.murmurs import Murmurs


class TurnTaking:
    """A conversation in turns, as the floor decides them."""

    def __init__(
        self,
        events: EventSink,
        jobs: Jobs,
        active: ActiveAgent,
        voice: CallVoice,
        floor: Callable[[], Floor],
        playout: Playout,
        listener: Listener,
        responder: Responder,
        ending: Ending,
        audio_model: AudioModel | None,
    ) -> None:
        self._events, self._jobs, self._active, self._floor = events, jobs, active, floor
        self._playout, self._listener, self._responder = playout, listener, responder
        self._ending, self._audio_model = ending, audio_model
        self._murmurs = Murmurs(events, jobs, active, voice, playout)
        self._has_murmurs = False

    async def run(self) -> None:
        self._responder.prefill()
        self._prepare_murmurs()
        if model := self._audio_model:
            self._jobs.start(model.run())
        await self._listener.run(*(model.hear, model.hear_speech) if model else ())

    def perform(self, action: actions.Action) -> None:
        send, responder = self._events.send, self._responder
        match action:
            case actions.Transcribe(revision):
                responder.stop_prefill()
                self._listener.transcribe(revision)
            case actions.Listen(since, until):
                self._listener.listen(since, until)
            case actions.EndTurn(turn, text, source):
                self._listener.end_turn(text, spoken=source == "speech")
                send(events.TurnEnded(turn, text, source))
            case Do.DROP_TURN:
                self._listener.close_turn(dropped=True)
                send(events.TurnDropped())
            case actions.ReopenTurn(turn):
                self._listener.reopen_turn()
                send(events.TurnReopened(turn))
            case actions.Prepare(reply, open_turn):
                responder.prepare(reply, open_turn)
            case actions.Release(reply):
                send(events.ReplyReleased(reply))
                responder.release()
            case actions.Say(reply, words, notice):
                if notice is not None:
                    send(events.NoticeTaken(notice, reply))
                send(events.ReplyReleased(reply))
                responder.say(reply, words, notice)
            case actions.Cancel():
                responder.cancel()
            case Do.DUCK:
                self._playout.duck()
            case Do.HOLD:
                self._playout.hold()
            case Do.RESUME:
                self._playout.resume()
            case Do.MURMUR:
                self._murmurs.play()
            case Do.HANG_UP:
                self._jobs.start(self._ending.after_last_word(events.NOBODY_SPOKE))
            case Do.FOLLOW_POLICY:
                self._listener.follow(self._floor().policy)
                self._prepare_murmurs()
            case _:
                assert_never(action)

    def _prepare_murmurs(self) -> None:
        if self._floor().policy.murmur_every and not self._has_murmurs:
            self._has_murmurs = True
            self._jobs.start(self._murmurs.prepare())

    def read(self, event: events.Event) -> None:
        """Pass an event on, and start the work that it makes possible ahead of need."""
        if self._events.ended:
            return
        self._responder.read(event)
        if self._audio_model:
            self._audio_model.read(event)
        match event:
            case events.ReplyEnded():
                self._responder.prefill()
            case events.Transcript(text=text):
                if text and self._active.retriever:
                    self._active.retriever.look_up(text)
                if self._floor().state is State.CALLER:
                    self._responder.prefill(text)

    async def discard_turn(self) -> None:
        """Drop the open turn, once the audio that has just come is part of it."""
        await self._listener.detection.until_caught_up()
        self._events.send(DiscardRequested())

    def close(self) -> None:
        """Let go of the call's sessions with the chat model and the recogniser."""
        self._responder.close()
        self._listener.close()

    async def last_words(self) -> str:
        """Return the words of any turn that was open when the call ended."""
        turn = self._floor().turn
        return f"{turn.earlier if turn and turn.reopened else ''} {await self._listener.last_words()}".strip()
