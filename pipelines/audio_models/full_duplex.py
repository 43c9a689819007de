"""A model that holds the floor. Its voice never stops arriving, so its replies are found in the sound."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncGenerator
from dataclasses import replace

from voice_server.audio.frames import AGENT_RATE, Samples, silence
from voice_server.engines.protocols import Speech
from voice_server.errors import EngineError
from voice_server.floor.state import State
from voice_server.journal import authoring, events, steering
from voice_server.speaking.audio_model import AudioModelContext, Part
from voice_server.task_group import TaskGroup

from .connection import SocketModel
from .reply_limits import SLOWEST_PACE, TOO_LONG, ReplyLength

AUDIBLE = 0.01  # as a peak
END_OF_REPLY_SECONDS = 0.6  # of silence
STALLED_SECONDS = 2.5  # with no audio at all, not even silence
WATCH_SECONDS = 0.25
NOT_HEARD = "The caller had not finished, and did not hear what you have just said."

Stretch = asyncio.Queue[Part | None]


class FullDuplexModel(SocketModel):
    """Cuts a model's endless sound into replies, and passes the floor between it and the call's own.

    While the floor guards the caller's turn, a reply is withheld: it is played if the turn ends, and
    forgotten if the caller goes on.
    """

    def __init__(self, context: AudioModelContext, url: str) -> None:
        super().__init__(context, url)
        self._arriving: Stretch | None = None
        self._unclaimed: Stretch | None = None
        self._began, self._length = asyncio.Event(), ReplyLength()
        self._early_words = ""  # that came ahead of their sound
        self._quiet_samples, self._sound_at = 0, 0.0
        self.holds_floor = self._owes_answer = self._typed = False
        self._replies: set[int] = set()
        self._is_withheld = False  # the unclaimed reply is
        self._heard_guarded_turn = False  # and has not been let answer it
        self._was_discarded = False  # the turn that the model has just heard was, so its answer is not wanted

    def answers(self) -> bool:
        # A typed turn cannot be put to it.
        return self.holds_floor and (not self._typed or self._unclaimed is not None)

    def withdraw(self, reply: int) -> None:
        self._replies.discard(reply)

    def hear(self, samples: Samples) -> None:
        # It would answer what the caller says to the guardian, and must not hear a secret.
        if self.is_up and len(samples):
            private = self.context.dictation.secret or self.context.tasks.is_asking
            self._send_audio(silence(len(samples)) if private else samples)

    async def respond(self, reply: int, notes: str) -> AsyncGenerator[Part]:
        self._replies.add(reply)
        try:
            async with asyncio.timeout(self._settings.llm_timeout):
                while not self._unclaimed:
                    self._began.clear()
                    await self._began.wait()
        except TimeoutError:
            self._replies.discard(reply)
            raise EngineError("It did not speak when it was asked to.") from None
        stretch, self._unclaimed = self._unclaimed, None
        while (part := await stretch.get()) is not None:
            yield part

    async def run(self) -> None:
        async with TaskGroup() as group:
            group.create_task(super().run())
            while True:
                await asyncio.sleep(WATCH_SECONDS)
                now = self._events.now()
                if not (
                    self.is_up and self.context.audio_input.is_flowing
                ):  # its clock is the audio that it is sent
                    self._sound_at = now
                elif now - self._sound_at > STALLED_SECONDS:
                    self.reconnect(f"It sent no audio for {STALLED_SECONDS:g} s.")

    @abstractmethod
    def _send_audio(self, samples: Samples) -> None: ...

    def _inform(self, text: str) -> None:
        """Tell the model of something that it did not hear or say itself, if it can be told."""
        return

    def _ready(self) -> None:
        super()._ready()
        self._sound_at = self._events.now()
        self._pass_floor()

    def _lost(self) -> None:
        self._forget_withheld()
        self._end_reply()
        self._pass_floor()
        if self._owes_answer:
            self._owes_answer = False
            self._events.send(steering.AnswerRequested())

    def _pass_floor(self) -> None:
        """Give the model the floor, or take it back. It gets it only between turns, to hear them whole."""
        floor = self.context.floor()
        wanted = self.is_up and (self.holds_floor or floor.state is State.IDLE)
        if wanted != self.holds_floor:
            self.holds_floor = wanted
            self._events.send(replace(floor.rules, answers=not wanted))

    def _play(self, samples: Samples) -> None:
        self._sound_at = min(self._sound_at + len(samples) / AGENT_RATE / SLOWEST_PACE, self._events.now())
        loud = bool(len(samples)) and max(samples.max(), -samples.min()) > AUDIBLE
        self._quiet_samples = 0 if loud else self._quiet_samples + len(samples)
        if loud and not self._arriving:
            self._arriving = self._unclaimed = Stretch()
            self._length = ReplyLength()
            self._arriving.put_nowait(self._early_words)
            self._early_words = ""
            self._began.set()
            if self._was_discarded:
                self._unclaimed, self._was_discarded = None, False
            elif self.holds_floor:
                self._offer()
        # A withheld reply stays open through a silence, so that what follows is a part of it.
        if self._arriving and not (self._is_quiet and self._is_withheld):
            self._pass_on(Speech(samples, AGENT_RATE))
            if self._is_quiet:
                self._end_reply()

    @property
    def _is_quiet(self) -> bool:
        return self._quiet_samples >= END_OF_REPLY_SECONDS * AGENT_RATE

    def _offer(self) -> None:
        """Ask for the floor for the unclaimed reply, or withhold that."""
        self._is_withheld = self.context.floor().guards_turn
        if not self._is_withheld:
            self._events.send(steering.ModelSpoke())

    def _forget_withheld(self) -> None:
        if self._is_withheld:
            self._unclaimed, self._is_withheld = None, False
            self._inform(NOT_HEARD)
            if self._is_quiet:
                self._end_reply()

    def _write(self, words: str) -> None:
        if self._arriving:
            self._pass_on(words)
        else:
            self._early_words = (self._early_words + words)[-200:]

    def _pass_on(self, part: Part) -> None:
        self._length.add(part)
        if self._length.is_too_great:
            self.reconnect(TOO_LONG)
        elif self._arriving:
            self._arriving.put_nowait(part)

    def _end_reply(self) -> None:
        if self._arriving:
            self._arriving.put_nowait(None)
        self._arriving = None

    def _follow_guarded_turn(self, event: events.Event) -> None:
        match event:
            case events.SpeechStarted() | events.ReplyReleased():
                self._was_discarded, self._heard_guarded_turn = False, self.context.floor().guards_turn
                self._forget_withheld()
            case events.SpeechPaused() if self._is_quiet:  # it was said under the caller's words
                self._forget_withheld()
            case events.FloorChanged(reason="discarded"):
                self._was_discarded = self.holds_floor and self._heard_guarded_turn and not self._arriving
                self._forget_withheld()
            case events.TurnEnded() | events.TurnDropped() if self._is_withheld:
                self._offer()

    def read(self, event: events.Event) -> None:
        self._follow_guarded_turn(event)
        match event:
            case events.FloorChanged(state="idle"):
                self._pass_floor()
            case events.TurnEnded(source=source, text=text):
                self._owes_answer, self._typed = self.holds_floor and source == "speech", source == "text"
                if self._typed:
                    self._inform(f"The caller typed: {text}")
            case authoring.NoteAdded(text=text):
                self._inform(text)
            case events.SpeechStarted():
                self._typed = False
            case events.ReplyStarted():
                self._owes_answer = False
            case events.ReplyEnded(reply=reply, heard=heard, cut=cut) if cut or reply not in self._replies:
                self._replies.discard(reply)
                self._unclaimed = None  # it talked under our own words, and was not heard
                self._inform(f"The caller has just been told: {heard}" * bool(heard))
            case events.ReplyEnded(reply=reply):
                self._replies.discard(reply)
                if self._unclaimed and self.holds_floor:  # it began before the last had played out
                    self._offer()
