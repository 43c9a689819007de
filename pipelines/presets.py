"""The five pipelines. Each is a policy for the floor, and two also have an audio model."""

from dataclasses import replace

from voice_server.call.pipeline import Pipeline
from voice_server.errors import VoiceServerError
from voice_server.floor.policy import Policy
from voice_server.settings import Settings

from .audio_models.live import LiveModel
from .audio_models.realtime import RealtimeModel

SHORTEST_WAIT, LONGEST_WAIT = 0.44, 0.91
BREATH_WAIT = 0.3
MURMUR_EVERY_SECONDS = 7.0  # for an agent with `backchannels`


def cascade(settings: Settings) -> Pipeline:
    """Wait for a fixed silence, then run each stage whole, one after another."""
    return Pipeline(Policy(settings.silence_timeout, settings.silence_timeout, works_early=False))


def streaming(settings: Settings) -> Pipeline:
    """Work while the caller talks and pauses, and gate only the output."""
    return Pipeline(predictive_policy(settings.eagerness))


def duplex(settings: Settings) -> Pipeline:
    """Do as `streaming` does, and keep listening while the agent speaks."""
    return Pipeline(replace(_duplex_policy(settings), murmur_every=MURMUR_EVERY_SECONDS))


def omni(settings: Settings) -> Pipeline:
    """Take turns as `duplex` does, with replies from an audio model."""
    if _is_moshi(settings):
        raise VoiceServerError("Moshi holds the floor itself, so it needs --pipeline native.")
    return Pipeline(_audio_model_policy(settings), RealtimeModel)


def native(settings: Settings) -> Pipeline:
    """Let a full-duplex audio model hold the floor."""
    if not _is_moshi(settings):
        return Pipeline(_audio_model_policy(settings), LiveModel)
    from .audio_models.moshi import MoshiModel  # it needs an extra

    return Pipeline(_audio_model_policy(settings), MoshiModel)


def predictive_policy(eagerness: float) -> Policy:
    patience = 2 ** (1 - 2 * eagerness)
    return Policy(
        SHORTEST_WAIT * patience,
        LONGEST_WAIT * patience,
        keeps_guesses=True,
        breath_wait=BREATH_WAIT * patience,
    )


def _duplex_policy(settings: Settings) -> Policy:
    return replace(predictive_policy(settings.eagerness), duplex=True)


def _audio_model_policy(settings: Settings) -> Policy:
    """Return `duplex`'s policy for a model that answers the sound, and not only the words."""
    return replace(_duplex_policy(settings), keeps_guesses=False)


def _is_moshi(settings: Settings) -> bool:
    if not settings.audio_model_url:
        raise VoiceServerError("This pipeline needs --audio-model-url.")
    return settings.audio_model_url.startswith("moshi")
