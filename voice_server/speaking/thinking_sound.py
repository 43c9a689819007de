"""Plays an agent's `thinking_sound` while the caller waits."""

from collections.abc import Callable

from voice_server.audio.playout import Playout
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.floor.state import Floor
from voice_server.jobs import Jobs
from voice_server.journal.events import Event
from voice_server.journal.sink import EventSink


class ThinkingSound:
    """Decides when the sound is heard. It is no reply, and sends no event but an error."""

    def __init__(
        self, events: EventSink, jobs: Jobs, active: ActiveAgent, playout: Playout, floor: Callable[[], Floor]
    ) -> None:
        self._events, self._jobs, self._active = events, jobs, active
        self._playout, self._floor = playout, floor

    def read(self, event: Event) -> None:
        return
