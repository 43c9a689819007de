"""Decides when, in the caller's speech, the recogniser makes a pass that the floor has not asked for."""

from voice_server.audio.frames import CALLER_RATE
from voice_server.audio.playout import Playout
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.engines.protocols import PARTIAL_SECONDS
from voice_server.engines.scheduler import Priority
from voice_server.journal.events import Shed
from voice_server.journal.sink import EventSink
from voice_server.listening.passes import OpenTurn, Passes

PARTIAL_EVERY, PARTIAL_EVERY_OVER_AGENT = round(PARTIAL_SECONDS * CALLER_RATE), round(0.7 * CALLER_RATE)
# Of a sound, once detected. The first comes sooner by as much of the sound as the detector missed.
FIRST_GLANCE, SECOND_GLANCE = round(0.09 * CALLER_RATE), round(0.25 * CALLER_RATE)


class PassTiming:
    """Starts partials, glances at a sound over the agent, and the pass in each lull."""

    def __init__(self, events: EventSink, active: ActiveAgent, playout: Playout, passes: Passes) -> None:
        self._events, self._active, self._playout, self._passes = events, active, playout, passes
        self._in_lull = False

    def follow(self, turn: OpenTurn, revision: int, *, in_lull: bool) -> None:
        """Start any pass that is due, now that the turn has one more window of speech."""
        was_in_lull, self._in_lull = self._in_lull, in_lull
        if not in_lull:
            self._passes.end_lull()
            self._in_speech(turn, revision)
        elif not was_in_lull and not self._active.engines.scheduler.load.sheds_partials:
            was_busy = self._passes.busy
            if self._passes.in_lull(turn, revision) and was_busy:
                turn.since_pass = PARTIAL_EVERY  # a partial was stopped, so one is due if the speech goes on

    def _in_speech(self, turn: OpenTurn, revision: int) -> None:
        engines, passes, over_agent = self._active.engines, self._passes, self._playout.speaking
        glances_due = (turn.lead + turn.since_pass >= FIRST_GLANCE) + (turn.since_pass >= SECOND_GLANCE)
        if over_agent and turn.since_pass >= PARTIAL_EVERY_OVER_AGENT and not passes.is_awaited:
            turn.since_pass = 0
            passes.partial(turn, revision, Priority.TURN)  # it is what lets the caller in
        elif passes.busy:
            return
        elif over_agent and turn.glances < glances_due:
            turn.glances += 1
            passes.glance(turn, revision)
        elif engines.recogniser.cheap_partials and turn.since_pass >= PARTIAL_EVERY:
            turn.since_pass = 0
            if engines.scheduler.load.sheds_partials:
                self._events.send(Shed("partial"))
            else:
                passes.partial(turn, revision, Priority.AHEAD)
