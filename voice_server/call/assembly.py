"""Makes a call's parts, and gives each the others that it uses."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from weakref import proxy

from voice_server.agent import Agent
from voice_server.call.bridge import Bridge
from voice_server.call.changes import Changes
from voice_server.call.composer import Composer
from voice_server.call.conductor import Conductor
from voice_server.call.contributions import CallContributions
from voice_server.call.control import Control
from voice_server.call.ending import Ending
from voice_server.call.hook_context import HookScope
from voice_server.call.line import Line
from voice_server.call.opening import Opening
from voice_server.call.pipeline import Pipeline
from voice_server.call.responder import Responder
from voice_server.call.routing import Routing
from voice_server.call.setup import CallServices, Setup
from voice_server.call.shared_parts import SharedParts
from voice_server.call.small import fast_model_for
from voice_server.call.turn_taking import TurnTaking
from voice_server.call.verdicts import Verdicts
from voice_server.call_info import CallInfo
from voice_server.conversation.active_agent import ActiveAgent, language_for
from voice_server.conversation.dictation import Dictation
from voice_server.conversation.history import History
from voice_server.conversation.keypad import Keypad
from voice_server.conversation.notes import Notes
from voice_server.conversation.prompt_budget import prompt_budget
from voice_server.floor.questions import Questions
from voice_server.floor.state import Floor, State
from voice_server.jobs import Jobs
from voice_server.journal.sink import EventSink
from voice_server.listening.listener import Listener
from voice_server.listening.recognition import CallRecogniser
from voice_server.speaking.announcements import Announcements
from voice_server.speaking.audio_model import AudioModelContext
from voice_server.speaking.call_voice import CallVoice
from voice_server.tasks.call_audience import CallAudience, CallParts
from voice_server.tasks.call_tasks import CallTasks


@dataclass(frozen=True)
class CallCore:
    """The dispatcher as parts may see it, and what is made before it."""

    events: EventSink
    jobs: Jobs
    floor: Callable[[], Floor]
    questions: Callable[[], Questions]
    dictation: Dictation


def shared_parts_of(
    core: CallCore,
    host: CallServices,
    agent: Agent,
    pipeline: Pipeline,
    info: CallInfo,
    call_id: str,
    state: object,
) -> SharedParts:
    events, jobs, floor, dictation = core.events, core.jobs, core.floor, core.dictation
    settings = (engines := host.lineups.of(agent)).settings or host.settings
    active = ActiveAgent(agent, engines, settings, language_for(agent, engines, settings))
    history = History(
        lambda: prompt_budget(active.engines.chat_model, active.settings),
        lambda: fast_model_for(active.engines.chat_model).topics,
    )
    history.go_on_from(agent.history)
    line, keypad, notes = Line(events, dictation), Keypad(events, dictation), Notes(events, floor)
    for_tasks = CallParts(events, active, history, notes, dictation, keypad, core.questions, count(1))
    audience = CallAudience(call_id, info, state, partial(host.origin_of, agent, info), for_tasks)
    tasks = CallTasks(audience, for_tasks, jobs)
    setup = Setup(events, jobs, host, active, history, tasks, info, pipeline)
    announcements = Announcements(events, dictation, for_tasks.notice_numbers, floor)
    ending = Ending(
        events, active, line, announcements, lambda: floor().state is State.IDLE and not tasks.busy
    )
    scope, changes = HookScope(for_tasks, call_id, state, host.threads), Changes(jobs)
    opening, bridge = Opening(scope, jobs, floor), Bridge(events, jobs, host, active, line)
    contributions = CallContributions(for_tasks, changes, has_audio_model=bool(pipeline.audio_model))
    opener = proxy(opening)  # which holds the scope, and a cycle would keep the call until it is collected
    scope.control = audience.control = Control(
        info, for_tasks, line, announcements, setup, tasks, ending, bridge, opener, changes, contributions
    )
    return SharedParts(
        events=events,
        jobs=jobs,
        floor=floor,
        active=active,
        setup=setup,
        line=line,
        keypad=keypad,
        recogniser=CallRecogniser(events, active, dictation),
        voice=CallVoice(events, active),
        history=history,
        dictation=dictation,
        tasks=tasks,
        announcements=announcements,
        ending=ending,
        scope=scope,
        opening=opening,
        contributions=contributions,
        changes=changes,
        notes=notes,
    )


def turn_taking_of(parts: SharedParts, pipeline: Pipeline) -> TurnTaking:
    events, jobs, active, line, floor = parts.events, parts.jobs, parts.active, parts.line, parts.floor
    history, dictation, tasks, policy = parts.history, parts.dictation, parts.tasks, floor().policy
    model = None
    if pipeline.audio_model:
        model = pipeline.audio_model(
            AudioModelContext(events, active, history, dictation, line.input, line.playout, floor, tasks)
        )
    listener = Listener(
        events, jobs, active, dictation, history, parts.recogniser, line.bus, line.playout, policy
    )
    parts.scope.turn_audio = lambda: listener.turn_audio
    conductor = Conductor(events, active, history, tasks, parts.ending, parts.changes, model)
    routing = Routing(events, active, dictation, history, tasks, conductor, model)
    verdicts = Verdicts(parts.scope, jobs, floor, routing, parts.opening, parts.changes)
    composer = Composer(parts, routing, conductor, model, streamed=policy.works_early)
    responder = Responder(parts, verdicts, composer, model)
    return TurnTaking(
        events, jobs, active, parts.voice, floor, line.playout, listener, responder, parts.ending, model
    )
