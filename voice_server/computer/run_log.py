"""The record of one run, from which the planner decides."""

import re
from dataclasses import dataclass, field

from voice_server.computer.actions import ResolvedAction
from voice_server.computer.screen import Screen
from voice_server.computer.watching import Note

MOST_EVIDENCE = 100  # screens
SHORTEST_EVIDENCE = 2
LOOP_REPEATS = 3


@dataclass
class RunLog:
    """What the caller asked, what was done, and what was seen in one run."""

    said: list[str]  # by the caller, oldest first
    screen: Screen = field(default_factory=Screen)
    lines: list[str] = field(default_factory=list)  # each step, and what it changed
    notes: list[Note] = field(default_factory=list)
    done: list[ResolvedAction] = field(default_factory=list)
    before_effect: Screen | None = None  # the screen before the last action that needed consent
    _evidence: list[str] = field(default_factory=list)
    _moves: list[int] = field(default_factory=list)

    def see(self, screen: Screen, notes: list[Note]) -> None:
        """Record a look at the screen, and keep its text as evidence.

        After an action with consequences, only what is new is evidence that it worked.
        """
        self.screen = screen
        self.notes += notes
        self.lines += [f"({note.source}) {note.text}" for note in notes]
        items = screen.new_items_since(self.before_effect) if self.before_effect else screen.items
        texts = [item.name for item in items if not item.is_field and item.role != "button"]
        texts += [note.text for note in notes if note.is_evidence]
        self._evidence = [*self._evidence, _words(" ".join(texts))][-MOST_EVIDENCE:]

    def note_effect(self) -> None:
        """Record that an action with consequences began, and discard the evidence from before it."""
        self.before_effect, self._evidence = self.screen, []

    def has_evidence(self, quote: str) -> bool:
        """Return whether the quoted words have been seen since the last action with consequences."""
        words = _words(quote)
        return len(words.strip()) >= SHORTEST_EVIDENCE and any(words in seen for seen in self._evidence)

    def is_repeating(self, move: object) -> bool:
        """Count the move, and return whether it has been chosen too often on this same screen."""
        self._moves.append(key := hash((repr(move), self.screen.url, *self.screen.texts, len(self.notes))))
        return self._moves.count(key) >= LOOP_REPEATS


def _words(text: str) -> str:
    # Chinese has no spaces, so each of its characters counts as a word.
    return " {} ".format(" ".join(re.findall(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+", text.lower())))
