"""Reports an exception: its text to the log, and only its kind to the journal, which the caller can read."""

import logging
from collections.abc import Callable

from voice_server.errors import BadRequest, NoVoice, TimedOut, Unavailable
from voice_server.journal.events import Failure

log = logging.getLogger("voice_server")

IN_OUR_OWN_WORDS = (BadRequest, NoVoice, TimedOut, Unavailable)  # these quote no provider and no author


def logged_failure(source: str, error: BaseException, scrub: Callable[[str], str] = str) -> Failure:
    """Log an exception, and return its `error` event. `scrub` takes a call's secrets out of text."""
    message = scrub(str(error)) or type(error).__name__
    log.warning("The %s failed: %s", source, message)
    is_ours = isinstance(error, IN_OUR_OWN_WORDS)
    return Failure(source, message if is_ours else "It failed. The server's log says why.")
