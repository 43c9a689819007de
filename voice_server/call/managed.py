"""Builds a call from its parts, and runs it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, suppress
from contextvars import copy_context
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count
from typing import Any, assert_never

from voice_server.agent import Agent
from voice_server.audio.bus import QUEUED_FRAMES, Subscription
from voice_server.audio.frames import Samples
from voice_server.call import inputs
from voice_server.call.authors_floor import AuthorsFloor
from voice_server.call.bridge import Bridge
from voice_server.call.call import Signalling
from voice_server.call.client import Client
from voice_server.call.composer import Composer
from voice_server.call.conductor import Conductor
from voice_server.call.control import Control
from voice_server.call.dispatcher import Dispatcher
from voice_server.call.ending import Ending
from voice_server.call.hooks import HookContext, run_on_end
from voice_server.call.line import Line
from voice_server.call.pipeline import Pipeline, pipeline_named
from voice_server.call.responder import Responder
from voice_server.call.routing import Routing
from voice_server.call.setup import CallServices, Setup
from voice_server.call.small import fast_model_for
from voice_server.call.turn_taking import TurnTaking
from voice_server.call.verdicts import Verdicts
from voice_server.call_info import CallInfo, EndedCall
from voice_server.conversation.active_agent import ActiveAgent, language_for
from voice_server.conversation.dictation import Dictation
from voice_server.conversation.history import History
from voice_server.conversation.keypad import Keypad
from voice_server.conversation.prompt_budget import prompt_budget
from voice_server.engines.usage import charge_to
from voice_server.floor import actions, questions
from voice_server.floor.policy import Policy
from voice_server.floor.state import Floor, State
from voice_server.jobs import Jobs
from voice_server.journal import events
from voice_server.journal.accounts import outcome_of, transcript_of
from voice_server.journal.asking import ApprovalPressed
from voice_server.journal.journal import Journal
from voice_server.journal.steering import HistoryAdded
from voice_server.listening.listener import Listener
from voice_server.listening.recognition import CallRecogniser
from voice_server.profiler.critical_path import TurnTimer
from voice_server.settings import Settings
from voice_server.speaking.announcements import Announcements
from voice_server.speaking.audio_model import AudioModelContext
from voice_server.speaking.call_voice import CallVoice
from voice_server.store.records import new_id
from voice_server.tasks.call_audience import CallAudience, CallParts
from voice_server.tasks.call_tasks import CallTasks
from voice_server.telemetry.logs import current_call

TASKS_SECONDS = 10  # that `on_end` waits for them: a caller may well say yes and hang up


class ManagedCall:
    """A `Call`, as the server holds it. Transports get only that protocol, and parts never get either.

    Args:
        agent: The first agent, which `host` must have equipped.
        pipeline: A name, in place of the `pipeline` setting.
    """

    def __init__(self, agent: Agent, host: CallServices, info: CallInfo, pipeline: str | None = None) -> None:
        settings = (engines := host.lineups.of(agent)).settings or host.settings
        name = (pipeline or settings.pipeline).lower()
        chosen = pipeline_named(name, settings)
        self.id, self.info, self.first_agent, self._state = new_id(host.tag), info, agent, agent.state()
        self.maker: str | None = None  # who placed it, as the server's routes know them
        self.fields: dict[str, Any] = {}  # for its report, once it has ended
        (context := copy_context()).run(current_call.set, self.id)
        self._last_usage: list[events.Usage] = []  # that was reported after the end
        context.run(charge_to, self._charge)
        self._context = context

        self.journal, self._dictation = Journal(), Dictation()
        floor, is_authors = Floor(_policy_for(chosen, agent, settings)), bool(agent.floor_policy)
        sink = self.dispatcher = Dispatcher(
            self.journal, floor, self, context, self._dictation.scrub, follows_author=is_authors
        )
        jobs = self._jobs = Jobs(context, sink.break_down)
        line = self.line = Line(sink, self._dictation)
        active = self.active = ActiveAgent(agent, engines, settings, language_for(agent, engines, settings))
        self.history = History(
            lambda: prompt_budget(active.engines.chat_model, active.settings),
            lambda: fast_model_for(active.engines.chat_model).topics,
        )
        self._keypad, numbers = Keypad(sink, self._dictation), count(1)

        parts = CallParts(
            sink, active, self.history, self._dictation, self._keypad, lambda: sink.questions, numbers
        )
        audience = CallAudience(self.id, info, self._state, partial(host.origin_of, agent, info), parts)
        self._tasks = CallTasks(audience, parts, jobs)
        setup = Setup(sink, jobs, host, active, self.history, self._tasks, info)
        announcements = Announcements(sink, self._dictation, numbers)
        self._ending = Ending(sink, active, line, announcements, lambda: self.is_at_rest)
        bridge = Bridge(sink, jobs, host, active, line)
        control = audience.control = Control(
            info, parts, line, announcements, setup, self._tasks, self._ending, bridge
        )

        recogniser = self._recogniser = CallRecogniser(sink, active, self._dictation)
        voice = self._voice = CallVoice(sink, active)
        self._turn_taking = None if is_authors else self._new_turn_taking(chosen, control, recogniser)
        self._conversation = self._turn_taking or AuthorsFloor(
            sink, jobs, active, line, recogniser, voice, self._ending
        )
        self.client = Client(active, line, setup, recogniser, self._turn_taking)

        # The history comes first, so that every later subscriber finds the event in it.
        for part in (self.history, setup, recogniser, voice, self._tasks, announcements, self._conversation):
            sink.subscribe(part.read)
        sink.subscribe(partial(self._time_turn, TurnTimer()))
        sink.send(events.CallStarted(name, info.transport, info.from_number, info.to_number, info.outbound))
        if not is_authors:
            sink.send(events.PolicyChosen(asdict(floor.policy)))
        setup.take_agent(agent)

    def _new_turn_taking(
        self, pipeline: Pipeline, control: Control, recogniser: CallRecogniser
    ) -> TurnTaking:
        sink, jobs, active, line = self.dispatcher, self._jobs, self.active, self.line
        history, dictation, tasks, policy = self.history, self._dictation, self._tasks, sink.floor.policy

        def floor() -> Floor:
            return sink.floor

        def new_context() -> HookContext:
            return HookContext(sink, active, dictation, control, self.id, self._state, history.messages)

        model = None
        if pipeline.audio_model:
            model = pipeline.audio_model(
                AudioModelContext(sink, active, history, dictation, line.input, line.playout, floor, tasks)
            )
        listener = Listener(
            sink, jobs, active, dictation, history, recogniser, line.bus, line.playout, policy
        )
        conductor = Conductor(sink, active, history, tasks, self._ending, model)
        routing = Routing(sink, active, dictation, history, tasks, conductor, model)
        verdicts = Verdicts(sink, jobs, active, dictation, floor, routing, new_context)
        composer = Composer(
            sink,
            jobs,
            active,
            self._voice,
            history,
            tasks,
            routing,
            conductor,
            model,
            streamed=policy.works_early,
        )
        responder = Responder(sink, jobs, active, line.playout, verdicts, composer, model)
        return TurnTaking(
            sink, jobs, active, self._voice, floor, line.playout, listener, responder, self._ending, model
        )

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
            case events.TextReceived() | HistoryAdded(role="user"):
                self.dispatcher.send(replace(message, text=self._dictation.hide_if_secret(message.text)))
            case ApprovalPressed(approval):  # any other id is a client's own text, and is not to be recorded
                if (question := self.dispatcher.questions.open) and question.id == approval:
                    self.dispatcher.send(message)
            case events.Event():
                self.dispatcher.send(message)
            case inputs.HangUp(reason):
                line.hang_up(reason)
            case inputs.PressKeys(keys):
                self._keypad.press(keys.upper())
            case inputs.SetAway(reason, away):
                line.set_away(reason, away)
            case inputs.CancelTask(task):
                self._tasks.cancel(task)
            case inputs.ConfirmPlayed(reply, mark):
                line.playout.confirm(reply, mark)
            case inputs.PlayAudio(samples, relayed):
                (line.playout.relay if relayed else line.playout.mix_in)(samples)
            case inputs.ForwardAudio(to):
                line.forward_to = to
            case inputs.ShowPicture():
                raise NotImplementedError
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
        self._tasks.audience.perform(action)

    def prepare_to_end(self) -> None:
        self._keypad.flush()
        self.line.playout.cut()
        self.line.measure(self.now())

    # For the server.

    @property
    def is_at_rest(self) -> bool:
        """Whether nothing more will be said without a word from the caller."""
        return self.dispatcher.floor.state is State.IDLE and not self._tasks.busy

    def leave_for_shutdown(self) -> None:
        """Tell the caller that the server is stopping, and then hang up."""
        self._jobs.start(self._ending.for_shutdown())

    async def run(self) -> None:
        """Hold the call, and return when it has ended and `on_end` has run."""
        charge_to(self._charge)
        async with AsyncExitStack() as stack:
            add_to_end = stack.enter_context(self.journal.completing_end())
            stack.callback(lambda: add_to_end(last_usage=tuple(map(asdict, self._last_usage))))
            for speech in (self._voice, self._recogniser):
                stack.push_async_callback(speech.aclose)
                self._context.run(speech.connect)
            if self._turn_taking:
                stack.callback(self._turn_taking.close)
            with self._tasks.attached():
                await self._converse()
            if self._turn_taking:
                add_to_end(last_words=await self._turn_taking.last_words())
        await self._run_on_end()

    async def _converse(self) -> None:
        line, ending = self.line, self._ending
        audio = [line.input.run, line.play, line.keep_measuring]
        try:
            for job in [
                self._conversation.run,
                *audio,
                self._keypad.run,
                ending.when_asked,
                lambda: ending.after_goodbye(lambda: self._tasks.is_asking),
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
            await asyncio.wait_for(self._tasks.until_ended(), TASKS_SECONDS)
        outcome, transcript = outcome_of(journal), transcript_of(journal)
        ended = EndedCall(self.id, self.info, started, journal[-1].at, outcome, transcript, self._state)
        self.fields = await run_on_end(on_end, ended, self._dictation.scrub)

    def _charge(self, usage: events.Usage) -> None:
        (self._last_usage.append if self.ended else self.dispatcher.send)(usage)

    def _time_turn(self, timer: TurnTimer, event: events.Event) -> None:
        if timing := timer.read(event):
            self.dispatcher.send(timing)


def _policy_for(pipeline: Pipeline, agent: Agent, settings: Settings) -> Policy:
    murmur_every = pipeline.policy.murmur_every if agent.backchannels else None
    return replace(
        pipeline.policy,
        murmur_every=murmur_every,
        idle_timeout=agent.idle_timeout,
        longest_turn=settings.longest_turn,
    )
