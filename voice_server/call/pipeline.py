"""What a pipeline is: a policy for the floor, and perhaps an audio model."""

from collections.abc import Callable
from dataclasses import dataclass

from voice_server.engines.plugins import load_plugin
from voice_server.floor.policy import Policy
from voice_server.settings import Settings
from voice_server.speaking.audio_model import AudioModel, AudioModelContext


@dataclass(frozen=True)
class Pipeline:
    """What an entry point of `voice_server.pipelines` returns, given the settings."""

    policy: Policy
    audio_model: Callable[[AudioModelContext], AudioModel] | None = None


def pipeline_named(name: str, settings: Settings) -> Pipeline:
    """Return a pipeline. Raises `VoiceServerError` if there is none, or the settings do not suit it."""
    pipeline: Pipeline = load_plugin("pipeline", name)(settings)
    return pipeline
