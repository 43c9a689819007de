"""Runs a call, and takes its inputs."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, suppress
from contextvars import copy_context
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, assert_never

from voice_server.agent import Agent
from voice_server.audio.bus import QUEUED_FRAMES, Subscription
from voice_server.audio.frames import Samples
from voice_server.call import inputs
from voice_server.call.assembly import CallCore, shared_parts_of, turn_taking_of
from voice_server.call.authors_floor import AuthorsFloor
from voice_server.call.call import Signalling
from voice_server.call.client import Client
from voice_server.call.dispatcher import Dispatcher
from voice_server.call.observing_hooks import ObservingHooks
from voice_server.call.on_end import run_on_end
from voice_server.call.patience import Patience, policy_for
from voice_server.call.pipeline import pipeline_named
from voice_server.call.setup import CallServices, check_pipeline_suits
from voice_server.call_info import CallInfo, EndedCall
from voice_server.conversation.dictation import Dictation
from voice_server.engines.usage import charge_to
from voice_server.errors import TooFrequent
from voice_server.floor import actions, questions
from voice_server.floor.state import Floor
from voice_server.jobs import Jobs
from voice_server.journal import events
from voice_server.journal.accounts import outcome_of, transcript_of
from voice_server.journal.asking import ApprovalPressed
from voice_server.journal.authoring import MessageReceived
from voice_server.journal.journal import Journal
from voice_server.journal.steering import HistoryAdded
from voice_server.profiler.critical_path import TurnTimer
from voice_server.speaking.thinking_sound import ThinkingSound
from voice_server.store.records import new_id
from voice_server.telemetry.logs import current_call

TASKS_SECONDS = 10  # that `on_end` waits for them: a caller may well say yes and hang up


class ManagedCall:
    """A `Call`, as the server holds it. Transports get only that protocol, and parts never get either.

    Args:
        agent: The first agent, which `host` must have equipped.
        pipeline: A name, in place of the `pipeline` setting.
    """

    def __init__(self, agent: Agent, host: CallServices, info: CallInfo, pipeline: str | None = None) -> None:
        settings = host.lineups.of(agent).settings or host.settings
        name = (pipeline or settings.pipeline).lower()
        chosen = pipeline_named(name, settings)
        check_pipeline_suits(agent, chosen)
        self.id, self.info, self.first_agent, self._state = new_id(host.tag), info, agent, agent.state()
        self.maker: str | None = None  # who placed it, as the server's routes know them
        self.fields: dict[str, Any] = {}  # for its report, once it has ended
        (context := copy_context()).run(current_call.set, self.id)
        self._last_usage: list[events.Usage] = []  # that was reported after the end
        context.run(charge_to, self._charge)
        self._context = context

        self.journal, self._dictation = Journal(), Dictation()
        floor, is_authors = Floor(policy_for(name, agent, settings, info.transport)), bool(agent.floor_policy)
        sink = self.dispatcher = Dispatcher(
            self.journal, floor, self, context, self._dictation.scrub, follows_author=is_authors
        )
        jobs = self._jobs = Jobs(context, sink.break_down)
        core = CallCore(sink, jobs, lambda: sink.floor, lambda: sink.questions, self._dictation)
        parts = self._parts = shared_parts_of(core, host, agent, chosen, info, self.id, self._state)
        self.line, self.active, self.history = parts.line, parts.active, parts.history
        self._turn_taking = None if is_authors else turn_taking_of(parts, chosen)
        self._conversation = self._turn_taking or AuthorsFloor(
            sink, jobs, parts.active, parts.line, parts.recogniser, parts.voice, parts.ending, host.threads
        )
        self._observing = ObservingHooks(parts.scope, Jobs(context, sink.break_down))
        self.client = Client(parts.active, parts.line, parts.setup, parts.recogniser, self._turn_taking)

        for reader in (*parts.readers, self._conversation.read, self._observing.read):
            sink.subscribe(reader)
        sink.subscribe(ThinkingSound(sink, jobs, parts.active, parts.line.playout, parts.floor).read)
        sink.subscribe(partial(self._time_turn, TurnTimer()))
        sink.send(events.CallStarted(name, info.transport, info.from_number, info.to_number, info.outbound))
        if not is_authors:
            sink.subscribe(Patience(sink, parts.active, name, parts.floor, info.transport).read)
            sink.send(events.PolicyChosen(asdict(floor.policy)))
        parts.setup.take_agent(agent)

    # For transports: see `Call`.

    @property
    def ended(self) -> bool:
        return self.dispatcher.ended

    def now(self) -> float:
        return self.journal.now()

    def connect(
        self,
        codec_ms: float = 0.0,
        signalling: Signalling | None = None,
        clear_buffer: Callable[[], None] | None = None,
    ) -> None:
        self.line.connect(codec_ms, signalling, clear_buffer)

    def push_audio(self, samples: Samples) -> None:
        self.line.push_audio(samples)

    def audio_out(self, frames: int = QUEUED_FRAMES) -> Subscription:
        return self.line.bus.agent.subscribe(frames)

    def send(self, message: inputs.Input) -> None:
        line = self.line
        match message:
            case events.TextReceived() if self.dispatcher.floor.is_full:
                raise TooFrequent("The call has too much waiting to be said or answered.")
            case events.TextReceived() | HistoryAdded(role="user"):
                self.dispatcher.send(replace(message, text=self._dictation.hide_if_secret(message.text)))
            case ApprovalPressed(approval):  # any other id is a client's own text, and is not to be recorded
                if (question := self.dispatcher.questions.open) and question.id == approval:
                    self.dispatcher.send(message)
            case MessageReceived():
                self._parts.contributions.take_message(message)
            case events.OutsideEvent():
                self._parts.tasks.take_outside(message)
            case events.Event():
                self.dispatcher.send(message)
            case inputs.HangUp(reason):
                line.hang_up(reason)
            case inputs.PressKeys(keys):
                self._parts.keypad.press(keys.upper())
            case inputs.SetAway(reason, away):
                line.set_away(reason, away)
            case inputs.CancelTask(task):
                self._parts.tasks.cancel(task)
            case inputs.ConfirmPlayed(reply, mark):
                line.playout.confirm(reply, mark)
            case inputs.PlayAudio(samples, relayed):
                (line.playout.relay if relayed else line.playout.mix_in)(samples)
            case inputs.ForwardAudio(to):
                line.forward_to = to
            case inputs.ShowPicture(picture):
                self._parts.contributions.take_picture(picture)
            case _:
                assert_never(message)

    def subscribe(self, listener: Callable[[events.Event], None]) -> None:
        self.dispatcher.subscribe(listener)

    def follow(self) -> AsyncIterator[events.Event]:
        return self.journal.follow()

    async def wait_for_end(self, at_most: float | None = None) -> None:
        await self.journal.wait_for_end(at_most)

    # For the dispatcher: see `Performer`.

    def perform_for_floor(self, action: actions.Action) -> None:
        assert self._turn_taking
        self._turn_taking.perform(action)

    def perform_for_questions(self, action: questions.Action) -> None:
        self._parts.tasks.audience.perform(action)

    def prepare_to_end(self) -> None:
        self._parts.keypad.flush()
        self.line.playout.cut()
        self.line.measure(self.now())

    # For the server.

    @property
    def is_at_rest(self) -> bool:
        """Whether nothing more will be said without a word from the caller."""
        return self._parts.ending.is_at_rest()

    def leave_for_shutdown(self) -> None:
        """Tell the caller that the server is stopping, and then hang up."""
        self._jobs.start(self._parts.ending.for_shutdown())

    async def run(self) -> None:
        """Hold the call, and return when it has ended and `on_end` has run."""
        charge_to(self._charge)
        async with aclosing(self._observing):
            self._observing.start()
            await self._hold()
        await self._run_on_end()

    async def _hold(self) -> None:
        async with AsyncExitStack() as stack:
            add_to_end = stack.enter_context(self.journal.completing_end())
            stack.callback(lambda: add_to_end(last_usage=tuple(map(asdict, self._last_usage))))
            for speech in (self._parts.voice, self._parts.recogniser):
                stack.push_async_callback(speech.aclose)
                self._context.run(speech.connect)
            if self._turn_taking:
                stack.callback(self._turn_taking.close)
            with self._parts.tasks.attached():
                await self._converse()
            if self._turn_taking:
                add_to_end(last_words=await self._turn_taking.last_words())

    async def _converse(self) -> None:
        line, ending = self.line, self._parts.ending
        audio = [line.input.run, line.play, line.keep_measuring]
        try:
            for job in [
                self._conversation.run,
                *audio,
                self._parts.keypad.run,
                ending.when_asked,
                lambda: ending.after_goodbye(lambda: self._parts.tasks.is_asking),
                ending.when_time_is_up,
            ]:
                self._jobs.start(job())
            with self.active.engines.scheduler.load.of_a_call():
                await self.wait_for_end()
        finally:
            self.send(inputs.HangUp(events.SERVER_STOPPED))
            await self._jobs.aclose()

    async def _run_on_end(self) -> None:
        if not (on_end := self.first_agent.on_end or self.active.agent.on_end):
            return
        # The call is over, so this is the one place in it that may read the journal.
        journal, started = self.journal.events, datetime.now(UTC) - timedelta(seconds=self.now())
        with suppress(TimeoutError):
            await asyncio.wait_for(self._parts.tasks.until_ended(), TASKS_SECONDS)
        outcome, transcript = outcome_of(journal), transcript_of(journal)
        ended = EndedCall(self.id, self.info, started, journal[-1].at, outcome, transcript, self._state)
        self.fields = await run_on_end(on_end, ended, self._dictation, self._parts.scope.threads)

    def _charge(self, usage: events.Usage) -> None:
        (self._last_usage.append if self.ended else self.dispatcher.send)(usage)

    def _time_turn(self, timer: TurnTimer, event: events.Event) -> None:
        if timing := timer.read(event):
            self.dispatcher.send(timing)
