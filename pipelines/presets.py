"""The pipelines: the same parts under different floor policies."""

from dataclasses import replace

from voice_server.call.call import Call
from voice_server.floor.policy import Policy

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


def predictive_policy(eagerness: float) -> Policy:
    patience = 2 ** (1 - 2 * eagerness)
    return Policy(SHORTEST_WAIT * patience, LONGEST_WAIT * patience)
