"""Log lines, as text or JSON. Whatever is logged within a call carries its id."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import partial
from typing import Any

from voice_server.cards import may_be_part
from voice_server.journal import events
from voice_server.journal.journal import Journal
from voice_server.journal.masking import CallCards
from voice_server.journal.pacing import PacedThread
from voice_server.plain_text import one_line
from voice_server.redaction import redacted

log = logging.getLogger("voice_server")
current_call: ContextVar[str | None] = ContextVar("current_call", default=None)
_thread = PacedThread("transcripts")  # looking for card numbers is slow in a text that is full of digits
# The fields of each event that are logged always, and those that hold what was said.
LOGGED: dict[type[events.Event], tuple[tuple[str, ...], tuple[str, ...]]] = {
    events.CallStarted: (("pipeline", "transport"), ()),
    events.CallEnded: (("reason",), ()),
    events.TurnTiming: (("turn", "gap_ms"), ()),
    events.TaskChanged: (("task", "status"), ("request", "result")),
    events.ToolEnded: (("task", "outcome"), ("tool",)),
    events.TurnEnded: ((), ("turn", "text")),
    events.ReplyEnded: ((), ("reply", "heard")),
}


class Formatter(logging.Formatter):
    """Formats a record as one line of text or JSON, with the call's id and with secrets redacted."""

    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        return redacted(self._line(record))

    def _line(self, record: logging.LogRecord) -> str:
        fields: dict[str, Any] = {"call_id": current_call.get(), **getattr(record, "fields", {})}
        fields = {name: value for name, value in fields.items() if value is not None}
        traceback = (
            self.formatException(record.exc_info) if record.exc_info else getattr(record, "traceback", None)
        )
        if self._as_json:
            time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            line = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
            return json.dumps(line | fields | ({"traceback": traceback} if traceback else {}))
        pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in fields.items())
        text = one_line(" ".join([record.getMessage(), *pairs]))
        return "\n".join(filter(None, [f"{self.formatTime(record, '%H:%M:%S')} {text}", traceback]))


def _redact_record(record: logging.LogRecord) -> bool:
    """Redact secrets from a record's message and traceback.

    It filters the logger, so that it works under `mount` too, where the handlers are the application's.
    """
    record.msg, record.args = redacted(record.getMessage()), None
    if record.exc_info and record.exc_info[1]:
        vars(record)["traceback"] = logging.Formatter().formatException(record.exc_info)
        if redacted(vars(record)["traceback"]) != vars(record)["traceback"]:
            record.exc_info = None
    if (traceback := vars(record).get("traceback")) and not record.exc_info:
        record.exc_text = vars(record)["traceback"] = redacted(traceback)
    return True


log.addFilter(_redact_record)


def set_up_logging(*, as_json: bool = False) -> None:
    """Send the log to standard error, in place of any earlier handlers."""
    (handler := logging.StreamHandler()).setFormatter(Formatter(as_json=as_json))
    logging.basicConfig(handlers=[handler], force=True)
    log.setLevel(logging.INFO)
    logging.getLogger("asyncio").addFilter(_is_worth_logging)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Filter out the errors of tasks that aiortc leaves behind when the caller has just hung up."""
    error = record.exc_info and record.exc_info[1]
    return not (isinstance(error, ConnectionError) and "RTCSctpTransport" in record.getMessage())


async def log_events(journal: Journal, *, transcripts: bool) -> None:
    """Log a call's main events. One whose digits may turn out to be a card's waits until the call ends."""
    cards, deferred = CallCards(), []

    def write(event: events.Event) -> None:
        plain, spoken = LOGGED.get(type(event), ((), ()))
        if names := plain + spoken * transcripts:
            log.info(event.type, extra={"fields": {name: getattr(event, name) for name in names}})

    def must_wait(event: events.Event) -> bool:
        cards.read([event])
        return any(may_be_part(str(getattr(event, name))) for name in LOGGED.get(type(event), ((), ()))[1])

    async for event in journal.follow():
        if transcripts and await _thread.run(partial(must_wait, event)):
            deferred.append(event)
        elif type(event) in LOGGED:
            write(await _thread.run(partial(cards.mask_event, event)) if cards.known else event)
    for event in deferred:
        write(await _thread.run(partial(cards.mask_event, event)))
