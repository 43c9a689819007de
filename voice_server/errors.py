"""Errors whose message is all that a user needs: they are shown without a traceback."""


class VoiceServerError(Exception):
    """Something that the user can mend. The message names the cause."""


class EngineError(VoiceServerError):
    """A model could not be fetched, loaded or run."""


class BadRequest(VoiceServerError):
    """A client sent something that cannot be used."""
