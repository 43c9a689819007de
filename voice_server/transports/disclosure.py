"""How much a client is told of an error."""

import logging

from voice_server.errors import CallRefused, StoreError
from voice_server.journal.failures import IN_OUR_OWN_WORDS

log = logging.getLogger("voice_server")


def disclosed(error: Exception) -> str:
    """Only what is written for a client. Any other text may quote a provider or a database, and is logged."""
    if isinstance(error, (*IN_OUR_OWN_WORDS, CallRefused)):
        return str(error)
    log.warning("A client's request failed: %s", error)
    if isinstance(error, StoreError):
        return "Sorry, the server's store is not available."
    return "Sorry, something went wrong on the server."
