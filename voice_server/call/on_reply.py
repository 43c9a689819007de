"""Runs the author's `on_reply`."""

from voice_server.agent import Agent
from voice_server.call.hook_context import HookScope, OnReplyContext
from voice_server.errors import VoiceServerError
from voice_server.plain_text import without_surrogates
from voice_server.speaking.checked_voicer import Check

DEADLINE_SECONDS = 10  # for each sentence, while the caller waits


def check_of(agent: Agent, scope: HookScope) -> Check | None:
    """Return the check of an agent's replies, if it has one."""
    if not (hook := agent.on_reply):
        return None

    async def check(sentence: str) -> str | VoiceServerError:
        async with (context := OnReplyContext(scope)).running("on_reply", DEADLINE_SECONDS):
            said: object = await scope.threads.hook("on_reply", lambda: hook(sentence, context))
            if not isinstance(said, str):
                raise TypeError(f'on_reply must return what to say, or "" for nothing, and not {said!r:.40}')
            return scope.parts.dictation.scrub(without_surrogates(said))
        assert context.failure
        return context.failure

    return check
