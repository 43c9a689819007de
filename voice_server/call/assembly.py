"""Puts a call's turn-taking together from its parts."""

from voice_server.call.composer import Composer
from voice_server.call.conductor import Conductor
from voice_server.call.pipeline import Pipeline
from voice_server.call.responder import Responder
from voice_server.call.routing import Routing
from voice_server.call.shared_parts import SharedParts
from voice_server.call.turn_taking import TurnTaking
from voice_server.call.verdicts import Verdicts
from voice_server.listening.listener import Listener
from voice_server.speaking.audio_model import AudioModelContext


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
