"""The pipelines: the same parts under different floor policies."""

from collections.abc import Callable
from dataclasses import replace

from voice_server.call.call import Call
from voice_server.errors import VoiceServerError
from voice_server.floor.policy import Policy
from voice_server.settings import Settings

from .audio_models.live import LiveModel
from .audio_models.realtime import RealtimeModel
from .audio_models.upstream import Upstream
from .conversation import converse

SHORTEST_WAIT, LONGEST_WAIT = 0.64, 1.15
MURMUR_EVERY_SECONDS = 7.0


async def cascade(call: Call) -> None:
    """The baseline: a silence time-out, then each stage whole, one after another."""
    timeout = call.settings.silence_timeout
    await converse(call, Policy(timeout, timeout, works_early=False))


async def streaming(call: Call) -> None:
    """Works while the caller talks and pauses, and gates only the output."""
    await converse(call, predictive_policy(call.settings.eagerness))


async def duplex(call: Call) -> None:
    """The same, and it keeps listening while it speaks."""
    murmur_every = MURMUR_EVERY_SECONDS if call.agent.backchannels else None
    policy = predictive_policy(call.settings.eagerness)
    await converse(call, replace(policy, duplex=True, murmur_every=murmur_every))


class _OnAnAudioModel:
    """`duplex`, with replies from an upstream for as long as that works."""

    def __init__(self, *, holds_floor: bool) -> None:
        self._holds_floor = holds_floor

    def check(self, settings: Settings) -> Callable[[Call, str], Upstream]:
        if not (url := settings.audio_model_url):
            raise VoiceServerError("This pipeline needs --audio-model-url.")
        if not url.startswith("moshi"):
            return LiveModel if self._holds_floor else RealtimeModel
        if not self._holds_floor:
            raise VoiceServerError("Moshi holds the floor itself, so it needs --pipeline native.")
        from .audio_models.moshi import MoshiModel

        return MoshiModel

    async def __call__(self, call: Call) -> None:
        upstream = self.check(call.settings)(call, str(call.settings.audio_model_url))
        await converse(call, replace(predictive_policy(call.settings.eagerness), duplex=True), upstream)


omni = _OnAnAudioModel(holds_floor=False)
native = _OnAnAudioModel(holds_floor=True)


def predictive_policy(eagerness: float) -> Policy:
    patience = 2 ** (1 - 2 * eagerness)
    return Policy(SHORTEST_WAIT * patience, LONGEST_WAIT * patience)
