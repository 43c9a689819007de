"""The invariants of one call. Each yields a sentence for every way in which a caller's record breaks it."""

import re
from itertools import groupby

from voice_server.floor.floor import replay
from voice_server.journal.events import BROKE_DOWN

from .callers import HEALTHY_TURNS, PATIENCE_SECONDS
from .engines import ANSWERS

ANSWER_SECONDS = 60  # a hook's deadline, and then a model's and a synthesiser's
HEALTHY_SECONDS = 1.5
ENDS_OF_A_REPLY = ("reply_ended", "reply_withdrawn")
CALLER_GOES_ON = ("speech_started", "text_received", "keys_pressed", "line", "turn_ended", "turn_reopened")


def of_type(caller, *types):
    return [event for event in caller.journal if event.type in types]


def words_in(text):
    """Return a text's words. One that is said twice in a row counts once, since it is read as one tone."""
    return [word for word, _ in groupby(re.findall(r"[a-z']+", text.lower()))]


def is_among(words, others):
    """Return whether the words are all among the others, in order."""
    rest = iter(others)
    return all(word in rest for word in words)


def ends_without_an_internal_error(caller):
    if (last := caller.journal[-1]).type != "call_ended" or last.reason == BROKE_DOWN:
        yield f"its last event is {last}"


def has_one_live_reply(caller):
    live = None
    for event in of_type(caller, "reply_released", "reply_started", "words_heard", *ENDS_OF_A_REPLY):
        if live != (None if event.type == "reply_released" else event.reply):
            yield f"{event} came while the live reply was {live}"
        live = None if event.type in ENDS_OF_A_REPLY else event.reply


def replays_to_the_same_decisions(caller):
    recorded = [(event.state, event.reason) for event in of_type(caller, "floor")]
    # The floor is not stepped by the few events that close a call.
    if recorded != [(event.state, event.reason) for event in replay(caller.journal)][: len(recorded)]:
        yield "the floor decides otherwise on its journal"


def answers_each_turn(caller):
    """A turn gets words or an apology in time, unless the caller goes on first."""
    turn = None
    for event in caller.journal:
        if turn and event.at - turn.at > ANSWER_SECONDS:
            yield f"{turn} had no answer after {ANSWER_SECONDS} s"
            turn = None
        if event.type in (*CALLER_GOES_ON, "reply_started"):
            turn = event if event.type == "turn_ended" else None


def frees_the_floor(caller):
    if caller.stuck_in:
        yield f"the floor was not free for {PATIENCE_SECONDS} s, and ended as {caller.stuck_in}"


def remembers_only_what_was_heard(caller):
    heard = []
    for ended in of_type(caller, "reply_ended"):
        audible = words_in(caller.line.heard.get(ended.reply, ""))
        if not is_among(words_in(ended.heard), audible):
            yield f"{ended} counts more as heard than {audible}"
        heard += words_in(ended.heard)
    lines = [line["content"] for line in caller.call.history.messages if line["role"] == "assistant"]
    if not is_among(words_in(" ".join(lines)), heard):
        yield f"the history has {lines}, and the caller heard {' '.join(heard)!r}"


def is_unharmed_if_healthy(caller):
    if not caller.is_healthy:
        return
    turns, replies = of_type(caller, "turn_ended"), of_type(caller, "reply_ended")[-len(ANSWERS) :]
    if [turn.text for turn in turns] != [*HEALTHY_TURNS] or any(reply.cut for reply in replies):
        yield f"its turns were {turns}, and its replies {replies}"
    for turn in turns:
        if not any(0 <= reply.at - turn.at <= HEALTHY_SECONDS for reply in of_type(caller, "reply_started")):
            yield f"{turn} was not answered within {HEALTHY_SECONDS} s"
    yield from (f"it had {error}" for error in of_type(caller, "error") if error.source != "store")


CALL_CHECKS = (
    ends_without_an_internal_error,
    has_one_live_reply,
    replays_to_the_same_decisions,
    answers_each_turn,
    frees_the_floor,
    remembers_only_what_was_heard,
    is_unharmed_if_healthy,
)
