"""Reads the events that a client sends to a call, within limits on their rate."""

from voice_server.call.inputs import Input, PressKeys, input_from
from voice_server.errors import TooFrequent
from voice_server.journal.authoring import MessageReceived
from voice_server.journal.events import TextReceived
from voice_server.json_input import MAX_MESSAGE_BYTES, parse_object
from voice_server.token_bucket import TokenBucket

EVENTS_PER_SECOND, EVENTS_BURST = 50, 500
# A large event counts as several: a little for being parsed, and much more if it stays in the journal.
PARSED_BYTES_PER_EVENT, KEPT_BYTES_PER_EVENT = 16 * 1024, 512
MESSAGE_KIB_PER_SECOND, MESSAGE_KIB_BURST = 32, 256
TEXTS_PER_SECOND, TEXTS_BURST = 2, 50  # each is a turn, and so a request to a model
KEYS_PER_SECOND, KEYS_BURST = 5, 500  # no faster than the keypad makes turns of them


class Flooding(TooFrequent):
    """The client is past the limit on events of all kinds."""


class ClientInputs:
    """Turns one client's JSON into inputs.

    A page's messages, texts and keys have lower limits of their own, so a client is told before it floods.
    With `resends`, an event whose `number` is not above the last one's has been taken already.
    """

    def __init__(self, *, resends: bool = False) -> None:
        self._events = TokenBucket(EVENTS_PER_SECOND, EVENTS_BURST)
        self._message_kib = TokenBucket(MESSAGE_KIB_PER_SECOND, MESSAGE_KIB_BURST)
        self._texts = TokenBucket(TEXTS_PER_SECOND, TEXTS_BURST)
        self._keys = TokenBucket(KEYS_PER_SECOND, KEYS_BURST)
        self._resends, self._last_number = resends, 0

    def read(self, sent: str | bytes) -> Input | None:
        """Return the input that an event asks for, or None if it is a repeat. Raise `BadRequest`."""
        self.count(1 + min(len(sent), MAX_MESSAGE_BYTES) // PARSED_BYTES_PER_EVENT)
        fields = parse_object(sent, "event")
        if self._resends and isinstance(number := fields.get("number"), int):
            if number <= self._last_number:
                return None
            self._last_number = number
        size = len(sent if isinstance(sent, bytes) else sent.encode(errors="replace"))
        if not isinstance(wanted := input_from(fields), MessageReceived):
            self.count(size // KEPT_BYTES_PER_EVENT)
        elif not self._message_kib.spend(size / 1024):
            raise TooFrequent(
                f"The message {wanted.name!r} is refused: a page may send {MESSAGE_KIB_PER_SECOND} KiB "
                f"of messages a second, after a burst of {MESSAGE_KIB_BURST} KiB."
            )
        if isinstance(wanted, TextReceived) and not self._texts.spend():
            raise TooFrequent(
                f"A call takes {TEXTS_PER_SECOND} texts a second, after a burst of {TEXTS_BURST}."
            )
        if isinstance(wanted, PressKeys) and not self._keys.spend(len(wanted.keys)):
            raise TooFrequent(f"A call takes {KEYS_PER_SECOND} keys a second, after a burst of {KEYS_BURST}.")
        return wanted

    def count(self, events: int = 1) -> None:
        if not self._events.spend(events):
            raise Flooding("This call has been sent too many events.")
