"""What the author's code has for the model's next request: notes, and instructions for a reply."""

from collections.abc import Callable
from dataclasses import dataclass

from voice_server.errors import Unavailable
from voice_server.floor.state import Floor, State
from voice_server.journal import events, steering
from voice_server.journal.authoring import NoteAdded, ReplyRequested
from voice_server.journal.sink import EventSink

NOTE = "(A note from the application, which the caller has not heard: {})"
MOST_NOTES = 20  # that wait; the oldest give way
MOST_SILENT_REPLIES = 3  # so that an `on_reply` which refuses each, and asks for another, comes to an end


@dataclass
class _Note:
    text: str
    is_instruction: bool
    turn: int | None
    reply: int | None = None  # the newest to have been given it
    is_spent: bool = False  # that reply has begun


class Notes:
    """Gives each note to every attempt at a reply, guesses too, until one of them is heard.

    An instruction that no reply has taken up by the time the floor is idle gets a reply of its own.
    """

    def __init__(self, events: EventSink, floor: Callable[[], Floor]) -> None:
        self._events, self._floor = events, floor
        self._notes: list[_Note] = []
        self._asked_in_vain = 0

    @property
    def wants_reply(self) -> bool:
        return any(note.is_instruction and not note.is_spent for note in self._notes)

    def give_to(self, reply: int) -> tuple[list[str], list[str]]:
        """Return the notes, as a model gets them, and the instructions for one of a reply's requests."""
        given = [note for note in self._notes if not note.is_spent or note.reply == reply]
        for note in given:
            note.reply = reply
        return (
            [NOTE.format(note.text) for note in given if not note.is_instruction],
            [note.text for note in given if note.is_instruction],
        )

    def move(self, earlier: int, reply: int) -> None:
        """Note that a reply says what was written for an earlier one."""
        for note in [note for note in self._notes if note.reply == earlier]:
            note.reply = reply

    def give_to_task(self) -> list[str]:
        """Return the notes for the reasoner, when its request is the next."""
        given = [note for note in self._notes if not (note.is_spent or note.is_instruction)]
        for note in given:
            note.is_spent = True
        return [NOTE.format(note.text) for note in given]

    def read(self, event: events.Event) -> None:
        if isinstance(event, events.ReplyStarted | events.TurnEnded):
            self._asked_in_vain = 0
        match event:
            case NoteAdded(text=text, turn=turn):
                self._add(_Note(text, False, turn))
            case ReplyRequested(instructions=text, turn=turn):
                self._add(_Note(text, True, turn))
                self._ask_if_idle()
            case events.FloorChanged(state="idle"):
                self._ask_if_idle()
            case events.ReplyStarted(reply=reply) | events.ReplyEnded(reply=reply, cut=False):
                for note in self._notes:
                    note.is_spent |= note.reply == reply
            case steering.HushRequested():
                self._drop_instructions()
            case events.TurnReopened(turn=turn):
                self._notes = [note for note in self._notes if note.turn != turn]
                for note in self._notes:
                    note.is_spent = False
            case events.TurnEnded():
                self._notes = [note for note in self._notes if not note.is_spent]

    def _add(self, note: _Note) -> None:
        others = [
            each
            for each in self._notes
            if (each.text, each.is_instruction) != (note.text, note.is_instruction)
        ]
        self._notes = [*others, note][-MOST_NOTES:]

    def _ask_if_idle(self) -> None:
        if not self.wants_reply or self._floor().state is not State.IDLE:
            return
        if self._asked_in_vain < MOST_SILENT_REPLIES:
            self._asked_in_vain += 1
            self._events.send(steering.AnswerRequested())
        else:
            self._drop_instructions()
            self._events.report("reply", Unavailable(f"{MOST_SILENT_REPLIES} in a row have said nothing."))

    def _drop_instructions(self) -> None:
        self._notes = [note for note in self._notes if not note.is_instruction]
