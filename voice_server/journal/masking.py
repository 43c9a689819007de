"""Events as they are stored: without card numbers or, if the operator so chooses, without any words."""

import re
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

from voice_server.cards import Cards
from voice_server.journal import authoring, events

# It lists what is kept, so that a new field is left out until it is named here.
NOT_WORDS = frozenset(
    (
        *(
            "pipeline",
            "transport",
            "reason",
            "state",
            "stage",
            "stages",
            "policy",
            "source",
            "intent",
            "away",
        ),
        *("route", "task", "status", "action", "tool", "outcome", "approval", "consent", "role", "call"),
        *("id", "kind", "verdict", "model", "last_usage"),
    )
)
NEVER_CARDS = frozenset(("from_number", "to_number", "to", "caller", "agent", "key"))
# These come a word or a key at a time, so even one digit of a card is masked in them.
PIECEMEAL = (events.Transcript, events.WordsHeard, events.KeysPressed)


def wordless(event: events.Event) -> events.Event:
    """Return the event with its times and decisions, and nothing that anybody said."""
    return replace(event, **{name: type(value)() for name, value in _words_of(event).items()})


class CallCards(Cards):
    """The card numbers in one call's journal."""

    def __init__(self, journal: Iterable[events.Event] = ()) -> None:
        super().__init__()
        self._keys = self._keys_since_prompt = ""
        self.read(journal)

    def read(self, journal: Iterable[events.Event]) -> None:
        """Learn card numbers from the events that follow those already read."""
        for event in journal:
            match event:
                case events.TurnEnded(text=text):
                    self.learn_from_turn(text)
                case events.KeysPressed(keys=keys):
                    self._keys = (self._keys + keys)[-200:]
                    self._keys_since_prompt = (self._keys_since_prompt + keys)[-200:]
                    self.learn([self._keys, self._keys_since_prompt])
                case events.ReplyEnded(heard=heard, unheard=unheard):
                    self._keys_since_prompt = ""
                    self.learn(heard + unheard)
                case _:
                    self.learn(list(_may_hold_cards(event).values()))

    def mask_event(self, event: events.Event) -> events.Event:
        if not self.known:
            return event
        if isinstance(event, events.KeysPressed):
            return replace(event, keys=re.sub(r"\d", "x", event.keys))
        options = {"shortest": 1} if isinstance(event, PIECEMEAL) else {}
        return replace(event, **{k: self.mask(v, **options) for k, v in _may_hold_cards(event).items()})


def _words_of(event: events.Event) -> dict[str, Any]:
    values = {field.name: getattr(event, field.name) for field in fields(event)}
    if isinstance(event, authoring.MessageReceived | authoring.MessageSent):
        return {"name": event.name, "data": event.data}  # which may be a list or a number too
    return {k: v for k, v in values.items() if k not in NOT_WORDS and isinstance(v, str | dict | tuple)}


def _may_hold_cards(event: events.Event) -> dict[str, Any]:
    return {name: value for name, value in _words_of(event).items() if name not in NEVER_CARDS}
