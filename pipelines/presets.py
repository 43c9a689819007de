"""The pipelines: the same parts under different floor policies."""

from voice_server.call.call import Call
from voice_server.floor.policy import Policy

from .conversation import converse


async def cascade(call: Call) -> None:
    """The baseline: a silence time-out, then each stage whole, one after another."""
    timeout = call.settings.silence_timeout
    await converse(call, Policy(timeout, timeout, works_early=False))


async def streaming(call: Call) -> None:
    """Works while the caller talks and pauses, and gates only the output."""
    patience = 2 ** (1 - 2 * call.settings.eagerness)
    await converse(call, Policy(0.55 * patience, 1.3 * patience))
