"""Every setting. Each is also a flag, a `VOICE_SERVER_*` variable and a key in a TOML file."""

import ipaddress
import json
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from platformdirs import user_cache_path
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

PREFIX = "VOICE_SERVER_"


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _listed(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _parsed(value: object) -> object:
    return json.loads(value) if isinstance(value, str) else value


def _http_url(value: str) -> str:
    parts = urlsplit(value.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be an address that starts with http:// or https://")
    return parts.geturl().rstrip("/")


def _stun_url(value: str) -> str:
    if not value.startswith("stun:") or value.startswith("stun:/"):
        raise ValueError("must look like stun:HOST:PORT")
    return value


Name = Annotated[str, BeforeValidator(_lower)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
Address = Annotated[str, AfterValidator(lambda value: str(ipaddress.ip_address(value.strip())))]
Folder = Annotated[Path, AfterValidator(Path.expanduser)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    host: str = Field("127.0.0.1", description="Address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="Port to listen on; 0 picks a free one.")
    media_address: Address | None = Field(None, description="Gather ICE candidates on this address only.")
    stun_url: Annotated[str, AfterValidator(_stun_url)] | None = Field(
        None, description="A STUN server, as stun:HOST:PORT. None is used otherwise."
    )
    allowed_origins: Annotated[list[HttpUrl], NoDecode, BeforeValidator(_listed)] = Field(
        [], description="Other sites whose pages may place calls, separated by commas."
    )
    max_calls: int = Field(8, ge=1, description="Calls at once; more get 503.")
    data_dir: Folder | None = Field(None, description="Folder for stored data. Nothing is stored yet.")
    cache_dir: Folder = Field(
        default_factory=lambda: user_cache_path("voice-server"), description="Folder for models."
    )

    pipeline: Name = Field("streaming", description="The pipeline of calls that name none.")
    eagerness: float = Field(
        0.5, ge=0, le=1, description="From 0 (rarely cuts the caller off) to 1 (answers soonest)."
    )
    silence_timeout: float = Field(
        0.8, gt=0, le=10, description="Seconds of silence that end a cascade turn."
    )
    apology: str = Field(
        "Sorry, something went wrong. Could you say that again?",
        min_length=1,
        description="Said when a model fails.",
    )

    detector: Name = Field("silero", description="Speech detector: silero or webrtc.")
    recogniser: Name = Field("whisper", description="Speech recognition engine.")
    recogniser_model: str = Field("openai/whisper-base", description="A Whisper repository or folder.")
    synthesiser: Name = Field("piper", description="Speech synthesis engine.")
    voice: str = Field("en_US-ljspeech-medium", description="A Piper voice's name or .onnx file.")
    llm: Name | None = Field(None, description="Chat engine: openai if llm_url is set, otherwise llama.")
    llm_url: HttpUrl | None = Field(None, description="An OpenAI-compatible base URL for the chat model.")
    llm_model: str | None = Field(None, description="The endpoint's model name, or a GGUF to embed.")
    llm_api_key: SecretStr | None = Field(None, description="The endpoint's key.")
    llm_timeout: float = Field(5, gt=0, description="Seconds that the model may take to say something.")
    llm_max_tokens: int = Field(200, ge=1, description="The longest reply.")
    llm_context_tokens: int = Field(2048, ge=512, description="Room for instructions, history and reply.")
    device: Annotated[Literal["cpu", "cuda"], BeforeValidator(_lower)] = Field(
        "cpu", description="Where models run: cpu or cuda."
    )
    threads: int | None = Field(
        None, ge=1, description="Threads for each model; by default the cores, up to 8."
    )
    engine_options: Annotated[dict[str, dict[str, Any]], NoDecode, BeforeValidator(_parsed)] = Field(
        {}, description="Further options by engine name, as JSON."
    )
