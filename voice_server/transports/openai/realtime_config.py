"""The configuration of a Realtime session or of one response, and how a client's changes apply."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from voice_server.conversation.active_agent import ClientTools
from voice_server.engines.protocols import ToolSpec
from voice_server.journal.steering import TurnRules

from .wire import PATIENCE, AudioFormat, Fields, Json, Name, Refusal, Text, checked, unsupported

RATES = (24_000,)
# Hints that are accepted, and change nothing here.
HINTS = ("tracing", "truncation", "reasoning", "include", "parallel_tool_calls", "max_output_tokens")
Modalities = Annotated[list[Literal["audio", "text"]], Field(min_length=1, max_length=1)]


class _Detection(Fields):
    create_response: bool = True
    interrupt_response: bool = True


class _Silence(_Detection):
    type: Literal["server_vad"]
    threshold: float = 0.5
    prefix_padding_ms: int = 300
    silence_duration_ms: int = Field(default=500, ge=0, le=10_000)


class _Semantic(_Detection):
    type: Literal["semantic_vad"] = "semantic_vad"
    eagerness: Literal["low", "medium", "high", "auto"] = "auto"


class _Input(Fields):
    format: AudioFormat = AudioFormat(rate=24_000)
    turn_detection: Annotated[_Silence | _Semantic, Field(discriminator="type")] | None = _Semantic()


class _Output(Fields):
    format: AudioFormat = AudioFormat(rate=24_000)
    voice: Name | dict[str, Any] = "marin"


class _Audio(Fields):
    input: _Input = _Input()
    output: _Output = _Output()


class _Function(Fields):
    type: Literal["function"] = "function"
    name: str = Field(pattern=r"^[a-zA-Z0-9_.-]{1,128}$")
    description: Text = ""
    parameters: dict[str, Any] = Field(default={"type": "object", "properties": {}})


class _Chosen(Fields):
    type: Literal["function"]
    name: Name


class SessionConfig(Fields):
    """The `session` object of the Realtime protocol."""

    model_config = ConfigDict(extra="forbid")  # the beta's names must not pass unnoticed

    type: Literal["realtime"] = "realtime"
    model: Name = "voice-server"
    instructions: Text = ""
    output_modalities: Modalities = Field(default=["audio"])
    audio: _Audio = _Audio()
    tools: list[_Function] = Field(default=[], max_length=128)
    tool_choice: Literal["auto", "none", "required"] | _Chosen = "auto"

    @property
    def rules(self) -> TurnRules:
        match detection := self.audio.input.turn_detection:
            case _Silence():
                silence = max(detection.silence_duration_ms, 100) / 1000
                return TurnRules(detection.create_response, detection.interrupt_response, silence)
            case _Semantic():
                patience = PATIENCE[detection.eagerness]
                return TurnRules(detection.create_response, detection.interrupt_response, patience=patience)
        return TurnRules(answers=False)

    @property
    def client_tools(self) -> ClientTools:
        choice = self.tool_choice
        tools = [each for each in self.tools if isinstance(choice, str) or each.name == choice.name]
        specs = [ToolSpec(each.name, each.description, each.parameters) for each in tools]
        return ClientTools(() if choice == "none" else specs, required=choice != "auto")

    def shown(self, session_id: str) -> Json:
        """Return the `session` object as the server reports it."""
        shown = self.model_dump()
        if not isinstance(voice := self.audio.output.voice, str):
            shown["audio"]["output"]["voice"] = str(voice.get("id"))
        return {"id": session_id, "object": "realtime.session", **shown}


def updated(config: SessionConfig, changes: object, within: str = "session") -> SessionConfig:
    """Return `config` with a client's changes, or raise a `Refusal` that names the field under `within`."""
    if not isinstance(changes, dict):
        raise Refusal("invalid_value", f"{within} must be an object.", within)
    _refuse_unsupported(changes, within)
    changes = {key: value for key, value in changes.items() if key not in (*HINTS, "id", "object", "prompt")}
    config = checked(SessionConfig, _merged(config.model_dump(), changes), within)
    for side in (config.audio.input, config.audio.output):
        side.format.codec(RATES)
    return config


def _refuse_unsupported(changes: Json, within: str) -> None:
    match changes:
        case {"type": "transcription"}:
            raise unsupported("transcription sessions", f"{within}.type")
        case {"prompt": dict()}:
            raise unsupported("stored prompts", f"{within}.prompt")
        case {"audio": {"input": {"turn_detection": {"idle_timeout_ms": int()}}}}:
            raise unsupported("idle_timeout_ms; the Agent has idle_timeout", f"{within}.audio.input")
        case {"tools": list(tools)} if any(isinstance(t, dict) and t.get("type") == "mcp" for t in tools):
            raise unsupported("a client's MCP servers; the Agent can have its own", f"{within}.tools")


def _merged(old: Json, changes: Json) -> Json:
    """Merge `changes` into `old`. Null restores a default, except that it turns `turn_detection` off."""
    merged = dict(old)
    for key, value in changes.items():
        if isinstance(value, dict) and key in ("audio", "input", "output", "format", "turn_detection"):
            before = merged.get(key) or {}
            merged[key] = _merged(before if value.get("type") in (None, before.get("type")) else {}, value)
        elif value is None and key != "turn_detection":
            merged.pop(key, None)
        else:
            merged[key] = value
    return merged
