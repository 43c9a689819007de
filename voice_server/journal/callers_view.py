"""What a caller's client may see of the journal: every event, with the fields that are the author's empty."""

import json
from collections import deque
from collections.abc import Iterable
from dataclasses import fields, replace
from functools import cache

from voice_server.journal import events
from voice_server.journal.reading import read_journal

# It lists what is shown, so that a new field is hidden until it is named here. `at` is always shown.
SHOWN = {
    # The line.
    "call_started": "pipeline transport from_number to_number outbound",
    "policy": "policy",
    "call_connected": "codec_ms",
    "call_ended": "reason last_words last_usage",
    "line": "away",
    "handed_over": "agent",
    "language_detected": "language",
    "error": "source message",
    # What the caller has said and done.
    "keys_pressed": "keys",
    "text_received": "text",
    "message_received": "name",
    "image_received": "width height",
    "speech_started": "revision since",
    "speech_paused": "revision since late",
    "audio_delayed": "is_delayed",
    "transcript": "revision text final intent doubt stable",
    "end_of_turn_judged": "revision wait",
    "breath_heard": "revision",
    "interruption_suspected": "revision",
    "transcript_failed": "revision",
    "turn_ended": "turn text source",
    "turn_reopened": "turn",
    "turn_rewritten": "turn",
    "request_passed_on": "turn",
    "approval_pressed": "approval approved",
    # What the agent says. Words are shown as they are played, and not when they are queued.
    "say_requested": "interruptible urgent notice queued follows_answer",
    "notice_added": "notice task kind urgent",
    "notice_taken": "notice reply",
    "notices_withdrawn": "task kind",
    "question_asked": "id task kind notice patience expected",
    "question_withdrawn": "id",
    "answer_judged": "id turn verdict",
    "reply_released": "reply",
    "reply_withdrawn": "reply",
    "reply_started": "reply answers",
    "words_heard": "reply text",
    "reply_ended": "reply heard unheard cut",
    "murmured": "text",
    "retrieved": "reply sources",
    "text_shown": "text",
    "message_sent": "name data",
    # Tasks. See `for_caller` for their requests, results and arguments.
    "routed": "route task",
    "task": "task status verbatim",
    "task_progress": "task text",
    "screen_step": "task text outcome",
    "reasoned": "task seconds prompt_tokens output_tokens",
    "tool_started": "task action tool show_arguments",
    "tool_ended": "task action tool outcome",
    "approval_requested": "approval task question",
    "approval_closed": "approval consent",
    # The steering of OpenAI's clients.
    "turn_rules": "answers yields silence patience",
    "history_added": "role",
    "client_tool_called": "call tool reply",
    # Timings and measures.
    "floor": "state reason",
    "timer_fired": "due",
    "span": "stage since queued reply",
    "turn_timing": "turn reply gap_ms stages",
    "generated": "reply seconds guess prompt_tokens output_tokens",
    "usage": "role model input_tokens cached_tokens output_tokens audio_seconds characters estimated",
    "client_played": "reply round_trip_ms buffer_ms",
    "line_quality": "received lost jitter_ms round_trip_ms",
    "loop_lag": "worst_ms late_frames",
    "shed": "work",
    "levels": "caller agent",
}
SAID_CHARACTERS = 64_000  # of the latest turns, in which a request is looked for: an hour's talk


def for_caller(event: events.Event, said: str = "") -> events.Event:
    """Return the event as a caller's client gets it. `said` is the text of the caller's turns so far."""
    kind: type = type(event)
    hidden = _hidden_in(kind)
    if isinstance(event, events.ToolStarted) and event.show_arguments:
        hidden -= {"arguments"}
    if isinstance(event, events.TaskChanged):
        # A request may also be a model's words, a hook's, a tool's argument or the back end's.
        hidden -= {*["request"] * (event.request in said), *["result"] * event.verbatim}
    return replace(event, **{name: type(getattr(event, name))() for name in hidden}) if hidden else event


@cache
def _hidden_in(kind: type[events.Event]) -> frozenset[str]:
    return frozenset(each.name for each in fields(kind)) - {"at", *SHOWN.get(kind.type, "").split()}


class CallersView:
    """Turns one call's events, given in order, into those that its caller's client gets.

    Args:
        earlier: For a view that starts within the call, the turns before that, newest first. Only `task`
            events depend on them.
    """

    def __init__(self, earlier: Iterable[events.Event] = ()) -> None:
        turns, length = deque[str](), 0
        for event in earlier:
            if length >= SAID_CHARACTERS:
                break
            if isinstance(event, events.TurnEnded):
                turns.appendleft(f" {event.text}")
                length += len(turns[0])
        self._said = "".join(turns)[-SAID_CHARACTERS:]

    def of(self, event: events.Event) -> events.Event:
        if isinstance(event, events.TurnEnded):
            self._said = f"{self._said} {event.text}"[-SAID_CHARACTERS:]
        return for_caller(event, self._said)

    def of_stored(self, line: str) -> str:
        """Do the same for a stored line. One that cannot be read keeps only its type and time."""
        if readable := read_journal([line])[0]:
            return self.of(readable[0]).to_json()
        stored = json.loads(line)
        return json.dumps({"type": stored["type"], "at": stored["at"]})


def callers_view(journal: Iterable[events.Event]) -> list[events.Event]:
    """Return a call's events as its caller's client gets them."""
    return [*map(CallersView().of, journal)]
