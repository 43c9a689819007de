"""The parts that every call has, whoever decides its turns."""

from collections.abc import Callable
from dataclasses import dataclass

from voice_server.call.changes import Changes
from voice_server.call.contributions import CallContributions
from voice_server.call.ending import Ending
from voice_server.call.hook_context import HookScope
from voice_server.call.line import Line
from voice_server.call.opening import Opening
from voice_server.call.setup import Setup
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.conversation.dictation import Dictation
from voice_server.conversation.history import History
from voice_server.conversation.keypad import Keypad
from voice_server.conversation.notes import Notes
from voice_server.floor.state import Floor
from voice_server.jobs import Jobs
from voice_server.journal.events import Event
from voice_server.journal.sink import EventSink
from voice_server.listening.recognition import CallRecogniser
from voice_server.speaking.announcements import Announcements
from voice_server.speaking.call_voice import CallVoice
from voice_server.tasks.call_tasks import CallTasks


@dataclass(frozen=True)
class SharedParts:
    """One call's parts. `call/assembly.py` makes them."""

    events: EventSink
    jobs: Jobs
    floor: Callable[[], Floor]
    active: ActiveAgent
    setup: Setup
    line: Line
    keypad: Keypad
    recogniser: CallRecogniser
    voice: CallVoice
    history: History
    dictation: Dictation
    tasks: CallTasks
    announcements: Announcements
    ending: Ending
    # For the author's code.
    scope: HookScope
    opening: Opening
    contributions: CallContributions
    changes: Changes
    notes: Notes

    @property
    def readers(self) -> list[Callable[[Event], None]]:
        """The subscribers among them, in order. The history is first, so that all find the event in it."""
        first = self.history, self.scope, self.changes, self.setup, self.recogniser, self.voice
        return [part.read for part in (*first, self.tasks, self.announcements, self.opening, self.notes)]
