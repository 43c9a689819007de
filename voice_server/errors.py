"""Errors whose message is all that a user needs: they are shown without a traceback."""


class VoiceServerError(Exception):
    """Something that the user can mend. The message names the cause."""


class EngineError(VoiceServerError):
    """A model could not be fetched, loaded or run."""


class StoreError(VoiceServerError):
    """The database could not be opened, read or written."""


class Unavailable(VoiceServerError):
    """The server cannot take a call or a task now."""


class BadRequest(VoiceServerError):
    """A client sent something that cannot be used."""
