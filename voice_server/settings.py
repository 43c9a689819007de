"""Every setting. Each is also a flag, a `VOICE_SERVER_*` variable and a key in a TOML file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from platformdirs import user_cache_path, user_data_path
from pydantic import Field, PrivateAttr, SecretStr, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from voice_server.engine_spec import NAMED_BY_SLASH, settings_in_choice
from voice_server.errors import VoiceServerError
from voice_server.redaction import keep_secret
from voice_server.setting_types import (
    ANY_CASE,
    Address,
    AudioModelUrl,
    CommaSeparated,
    ExactUrl,
    Fallback,
    HeaderKey,
    HttpUrl,
    HttpUrls,
    JsonOptions,
    Name,
    NameOrNone,
    Networks,
    PortsOrNone,
    SigningKey,
    SipAccount,
    StunUrl,
    TurnUrls,
    UserPath,
    Words,
)

PREFIX = "VOICE_SERVER_"


def default_data_dir() -> Path:
    return user_data_path("voice-server")


class Settings(BaseSettings):
    """The server's settings. Any that is not passed is read from its `VOICE_SERVER_*` variable."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, frozen=True, allow_inf_nan=False, hide_input_in_errors=True
    )

    host: str = Field(default="127.0.0.1", description="Address to listen on.")
    port: int = Field(default=8000, ge=0, le=65535, description="Port to listen on; 0 picks a free one.")
    api_key: HeaderKey | None = Field(
        default=None, description="The server's own key. With one, routes need it or a token."
    )
    allow_no_key: bool = Field(
        default=False, description="Whether anyone may call with no api_key. It opens nothing else."
    )
    public_url: HttpUrl | None = Field(
        default=None, description="Its address, with any prefix, behind a proxy or for Twilio."
    )
    trusted_proxies: Networks = Field(
        default=["127.0.0.1", "::1"], description="Addresses or networks whose X-Forwarded-For is believed."
    )
    tls_certificate: UserPath | None = Field(default=None, description="A PEM chain, which turns HTTPS on.")
    tls_key: UserPath | None = Field(default=None, description="Its private key, unless that file holds it.")
    media_address: Address | None = Field(
        default=None, description="Gather ICE candidates on this address only."
    )
    media_ports: PortsOrNone = Field(
        default=None, description="The UDP ports for audio, as 40000-40199. By default, any."
    )
    public_address: Address | None = Field(
        default=None, description="The address that callers are given for audio and SIP, behind 1:1 NAT."
    )
    turn_url: TurnUrls = Field(
        default=[], description="TURN servers, as turn:HOST:PORT, separated by commas."
    )
    turn_secret: SecretStr | None = Field(default=None, description="Their static-auth-secret.")
    stun_url: StunUrl | None = Field(
        default=None, description="A STUN server, as stun:HOST:PORT. None is used otherwise."
    )
    allowed_origins: HttpUrls = Field(
        default=[], description="Other sites whose pages may place calls, separated by commas."
    )
    max_calls: int | None = Field(
        default=None,
        ge=1,
        description="Calls at once; more get 503. By default, it is measured at the start.",
    )
    workers: int = Field(default=1, ge=1, le=256, description="Processes that take calls on the one port.")
    offers_per_minute: int = Field(default=120, ge=1, description="From one address; more get 429.")
    drain_seconds: float = Field(default=600, ge=0, description="How long calls may go on after SIGTERM.")
    max_call_seconds: float = Field(default=14400, gt=0, description="The longest call of any agent.")
    data_dir: UserPath = Field(
        default_factory=default_data_dir, description="Folder for calls, tasks, timers and the audit log."
    )
    database_url: SecretStr | None = Field(
        default=None, description="A SQLAlchemy URL, instead of SQLite in data_dir."
    )
    project: str | None = Field(
        default=None,
        pattern=r"^\S(.{0,198}\S)?$",
        description="The id that this application's data is stored under, instead of one that is found.",
    )
    record: bool = Field(default=False, description="Whether each call's audio is kept in data_dir.")
    store_words: bool = Field(default=True, description="Whether anything that was said is stored.")
    pseudonym_key: SecretStr | None = Field(
        default=None, description="Disguises phone callers' ids if store_words is off; by default, a file's."
    )
    retention_days: float | None = Field(
        default=None, gt=0, description="Calls and tasks are deleted after this."
    )
    call_webhook: ExactUrl | None = Field(default=None, description="Gets each call's report.")
    webhook_secret: SigningKey | None = Field(default=None, description="Signs what the webhooks get.")
    log_format: Annotated[Literal["text", "json"], ANY_CASE] = Field(
        default="text", description="Log lines as text or json."
    )
    log_transcripts: bool = Field(default=False, description="Whether the log holds what was said.")
    otel_endpoint: HttpUrl | None = Field(
        default=None, description="An OTLP/HTTP receiver for traces; needs the otel extra."
    )
    cache_dir: UserPath = Field(
        default_factory=lambda: user_cache_path("voice-server"), description="Folder for models."
    )

    allowed_destinations: CommaSeparated = Field(
        default=[], description="Whom the agent may dial or transfer to, as +4420*,sip:*@pbx.example."
    )
    twilio_auth_token: SecretStr | None = Field(default=None, description="Turns Twilio's routes on.")
    twilio_account_sid: str | None = Field(
        default=None, pattern=r"^\w+$", description="The account that places outbound calls."
    )
    twilio_number: str | None = Field(default=None, description="The number that they come from.")
    twilio_api_url: HttpUrl = Field(default="https://api.twilio.com", description="Twilio's REST API.")
    sip_port: int | None = Field(default=None, ge=1, le=65535, description="Turns SIP on, at this UDP port.")
    sip_address: Address | None = Field(
        default=None, description="Address for SIP and its audio; by default media_address, or host."
    )
    sip_peers: Words = Field(
        default=[], description="Addresses, networks or hosts that may send SIP, besides the account's."
    )
    sip_account: SipAccount | None = Field(
        default=None, description="USER@HOST[:PORT] at a PBX or trunk, which outbound calls go through."
    )
    sip_password: SecretStr | None = Field(default=None, description="That account's password.")
    sip_register: bool = Field(default=True, description="Whether that account is registered.")

    pipeline: Name = Field(default="duplex", description="The pipeline of calls that name none.")
    eagerness: float = Field(
        default=0.5, ge=0, le=1, description="From 0 (rarely cuts the caller off) to 1 (answers soonest)."
    )
    silence_timeout: float = Field(
        default=0.8,
        gt=0,
        le=10,
        description="Seconds of silence that end a cascade turn, unless the agent has its own.",
    )
    longest_turn: float = Field(
        default=60, ge=5, description="Seconds of talk after which the agent answers anyway."
    )
    echo_cancellation: bool = Field(default=True, description="Whether duplex cancels the agent's own echo.")
    noise_suppression: bool = Field(
        default=False, description="Whether steady noise is taken out of the caller's audio."
    )
    apology: str | None = Field(
        default=None, min_length=1, description="Said when a model fails, instead of the language's own."
    )
    audio_model_url: AudioModelUrl | None = Field(
        default=None, description="For omni and native: an OpenAI-style base URL, or moshi://HOST:PORT."
    )
    audio_model: str | None = Field(default=None, description="That endpoint's model.")
    audio_model_voice: str | None = Field(default=None, description="Its voice.")
    audio_model_api_key: SecretStr | None = Field(default=None, description="Its key.")

    detector: Name = Field(default="silero", description="Speech detector: silero, silero-torch or webrtc.")
    turn_detector: Name | None = Field(default=None, description="A further end-of-turn model: smart-turn.")
    turn_detector_model: UserPath | None = Field(
        default=None, description="Its .onnx file, instead of a download."
    )
    recogniser: Name = Field(
        default="whisper", description="Speech recognition engine, with any model, as deepgram/nova-3."
    )
    recogniser_model: str = Field(
        default="openai/whisper-base", description="A Whisper repository or folder, or an endpoint's model."
    )
    recogniser_url: HttpUrl | None = Field(
        default=None, description="A hosted one's base URL, instead of its maker's."
    )
    recogniser_api_key: SecretStr | None = Field(default=None, description="Its key.")
    synthesiser: Name = Field(
        default="piper", description="Speech synthesis engine, with any voice, as cartesia/VOICE."
    )
    synthesiser_model: str | None = Field(default=None, description="The model of any but piper.")
    synthesiser_url: HttpUrl | None = Field(
        default=None, description="A hosted one's base URL, instead of its maker's."
    )
    synthesiser_api_key: SecretStr | None = Field(default=None, description="Its key.")
    voice: str = Field(default="en_US-ljspeech-medium", description="A voice's name or file.")
    llm: Name | None = Field(
        default=None,
        description="Chat engine, with any model, as anthropic/MODEL. "
        "By default openai if llm_url is set, otherwise llama.",
    )
    llm_url: HttpUrl | None = Field(
        default=None, description="The chat model's base URL, instead of its maker's."
    )
    llm_model: str | None = Field(default=None, description="The endpoint's model name, or a GGUF to embed.")
    llm_api_key: SecretStr | None = Field(default=None, description="The endpoint's key.")
    llm_fallback: Fallback | None = Field(
        default=None, description="Answers while that endpoint fails: a base URL, ENGINE/MODEL, or embedded."
    )
    llm_fallback_model: str | None = Field(default=None, description="The fallback's model.")
    llm_fallback_api_key: SecretStr | None = Field(default=None, description="The fallback's key.")
    llm_timeout: float = Field(
        default=5, gt=0, description="Seconds that the model may take to say something."
    )
    llm_tools: bool = Field(default=True, description="Whether the endpoint's model can call tools.")
    llm_max_tokens: int = Field(default=200, ge=1, description="The longest reply.")
    llm_context_tokens: int = Field(
        default=2048,
        ge=512,
        description="Room for instructions, history and reply. Unless given, an endpoint's is what it "
        "reports, or 32,000.",
    )

    arrangement: Annotated[Literal["auto", "delegate", "advise", "single"], ANY_CASE] = Field(
        default="auto", description="How the models share the work: auto, delegate, advise or single."
    )
    understanding: NameOrNone = Field(
        default="onnx",
        description="Engine that reads what a turn means, in English; or none, as it is by default "
        "if the recogniser, chat model and synthesiser are all hosted.",
    )
    router: Name | None = Field(
        default=None,
        description="Engine that picks turns for the reasoner in its place. Other languages get embedding.",
    )
    router_model: str = Field(
        default="Xenova/all-MiniLM-L6-v2", description="Its sentence embedder: an ONNX repository or folder."
    )
    embedder: NameOrNone = Field(
        default="onnx", description="Engine that searches documents by meaning, with router_model; or none."
    )
    reasoner: Name | None = Field(default=None, description="Reasoner engine, written as llm is.")
    reasoner_url: HttpUrl | None = Field(default=None, description="The reasoner's base URL.")
    reasoner_model: str | None = Field(default=None, description="That endpoint's model, or a GGUF to embed.")
    reasoner_api_key: SecretStr | None = Field(default=None, description="That endpoint's key.")
    reasoner_fallback: Fallback | None = Field(
        default=None, description="Like llm_fallback, for the reasoner."
    )
    reasoner_fallback_model: str | None = Field(default=None, description="That fallback's model.")
    reasoner_fallback_api_key: SecretStr | None = Field(default=None, description="That fallback's key.")
    reasoner_context_tokens: int | None = Field(
        default=None,
        ge=1024,
        description="Room for a task: 3,072 if embedded; an endpoint's is what it reports, or 32,000.",
    )
    reasoner_timeout: float = Field(default=120, gt=0, description="Seconds that one thought may take.")
    task_steps: int = Field(default=12, ge=1, description="Thoughts that one task may take.")
    max_tasks: int = Field(default=8, ge=1, description="Tasks at once in a call, and with no call.")
    consent_timeout: float = Field(
        default=45, ge=30, description="Seconds that a question stays open once it has been heard."
    )
    risk_review: bool = Field(
        default=False, description="Whether tasks are rated, and a risky one's actions are reviewed."
    )
    result_webhook: ExactUrl | None = Field(
        default=None, description="Gets the results that no caller is there to hear."
    )
    result_lifetime: float = Field(
        default=7 * 86400, gt=0, description="Seconds after which an untold result is stale."
    )

    device: Annotated[Literal["cpu", "cuda"], ANY_CASE] = Field(
        default="cpu", description="Where models run: cpu or cuda."
    )
    threads: int | None = Field(
        default=None,
        ge=1,
        description="Threads for each model, shared out among workers; by default the cores, up to 8 each.",
    )
    engine_options: JsonOptions = Field(default={}, description="Further options by engine name, as JSON.")

    _written_as: dict[str, str] = PrivateAttr(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _split_choices(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Read a choice such as "deepgram/nova-3" as the engine and its model."""
        for role in NAMED_BY_SLASH:
            given = given | settings_in_choice(role, given.get(role))
        return given

    def changed(self, values: Mapping[str, Any], written_as: Mapping[str, str]) -> "Settings":
        """Return a copy with other values. `written_as` says where the user has given each, for messages."""
        copy = self.model_copy(update=values)
        copy._written_as = self._written_as | dict(written_as)
        copy._keep_secrets()
        return copy

    def written_as(self, name: str) -> str:
        """Return what the user must mend to change a setting: that setting, unless it has been `changed`."""
        return self._written_as.get(name) or (PREFIX + name.upper() if name.endswith("api_key") else name)

    def given(self, name: str) -> str | None:
        """Return a setting's value, or None if it is the default, which suits only the default engine."""
        value: str = getattr(self, name)
        return None if value == type(self).model_fields[name].default else value

    @property
    def given_context_tokens(self) -> int | None:
        """`llm_context_tokens` if it was set, or None. Its default is the embedded model's size."""
        return self.llm_context_tokens if "llm_context_tokens" in self.model_fields_set else None

    def model_post_init(self, context: Any) -> None:
        self._keep_secrets()

    def _keep_secrets(self) -> None:
        """Register each secret, so that it is redacted from logs and errors."""
        keep_secret(value.get_secret_value().strip() for _, value in self if isinstance(value, SecretStr))


def refuse_unknown(given: Mapping[str, object]) -> None:
    """Raise `VoiceServerError` if any of the given names is not a setting."""
    if unknown := given.keys() - Settings.model_fields.keys():
        raise VoiceServerError(f"{min(unknown)} is not a setting.")
