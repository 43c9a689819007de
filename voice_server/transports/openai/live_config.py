"""A Live session's configuration."""

from typing import Any, Literal

from pydantic import Field

from .wire import AudioFormat, Fields, Json, Name, Text, checked, unsupported

RATES = (16_000, 24_000)


class _Output(Fields):
    voice: Name | dict[Literal["id"], Name] = "marin"


class _Audio(Fields):
    format: AudioFormat = AudioFormat(rate=24_000)
    output: _Output = _Output()


class _Part(Fields):
    text: Text


class _Message(Fields):
    role: Literal["developer", "user", "assistant"]
    content: list[_Part] = Field(min_length=1, max_length=1)


class _Selector(Fields):
    type: Name


class _Channel(Fields):
    allowed_client_events: Literal["all"] | list[Name] = "all"
    allowed_server_events: Literal["all"] | list[_Selector] = "all"


class _Client(Fields):
    data_channel: _Channel = _Channel()


class LiveConfig(Fields):
    """The `session` object that a Live client sends."""

    model: Name
    instructions: Text = ""
    audio: _Audio = _Audio()
    input: list[_Message] = Field(default=[], max_length=128)
    speech_eagerness: Literal["low", "medium", "high"] = "medium"
    client: _Client = _Client()

    def shown(self, session_id: str, expires_at: int) -> Json:
        """Return the `session` object as the server reports it."""
        shown = self.model_dump()
        shown["audio"]["format"]["rate"] = self.audio.format.codec(RATES).rate
        state = {"id": session_id, "expires_at": expires_at, "status": "active"}
        return shown | state | {"delegation": {"type": "client"}}


def read_config(given: object) -> LiveConfig:
    """Return a client's `session` object as a configuration, or raise a `Refusal`."""
    refuse_unsupported(given)
    config = checked(LiveConfig, _without_nulls(given), "session")
    config.audio.format.codec(RATES)
    return config


def refuse_unsupported(given: object) -> None:
    match given:
        case {"delegation": {"type": kind}} if kind != "client":
            raise unsupported("delegation to anything but the client", "session.delegation")
        case {"triggers": [_, *_]}:
            raise unsupported("triggers", "session.triggers")
        case {"store": True}:
            raise unsupported("stored sessions", "session.store")


def _without_nulls(value: Any, depth: int = 3) -> Any:
    if not isinstance(value, dict) or not depth:
        return value
    return {key: _without_nulls(item, depth - 1) for key, item in value.items() if item is not None}
