"""Finds the agent for a call, from the author's `agent`: an `Agent`, or a function that makes one."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from voice_server.agent import Agent
from voice_server.call_info import CallInfo
from voice_server.errors import CallRefused, VoiceServerError
from voice_server.tools.threads import NoThreads, ToolThreads

log = logging.getLogger("voice_server")
DEADLINE_SECONDS = 8  # Twilio waits 15 s for its answer
AgentSource = Agent | Callable[[CallInfo], Agent | Awaitable[Agent | None] | None]


class AgentResolver:
    """Gives each call its agent. `source` may be replaced while the server runs, to reload it."""

    def __init__(self, source: object) -> None:
        self.source = checked_source(source)

    @property
    def likely(self) -> list[Agent]:
        """The agents to prepare at start-up. For a function, they are those defined in its module."""
        if isinstance(self.source, Agent):
            return [self.source]
        known = getattr(self.source, "__globals__", {}).values()
        return [each for each in known if isinstance(each, Agent)]

    async def agent_for(self, info: CallInfo, threads: ToolThreads | None = None) -> Agent:
        """Return the agent for a call, or raise `CallRefused` if the author's function declines it."""
        if isinstance(source := self.source, Agent):
            return source
        threads = threads or NoThreads()
        try:
            async with asyncio.timeout(DEADLINE_SECONDS):
                agent = await threads.hook_or_function("The agent function", partial(source, info))
            if not isinstance(agent, Agent | None):
                raise TypeError(f"it must return an Agent, not {type(agent).__name__}")
        except CallRefused:
            raise
        except Exception:
            log.exception("The agent function failed, or took more than %d s.", DEADLINE_SECONDS)
            raise VoiceServerError("Sorry, the agent could not be set up for this call.") from None
        if not agent:
            raise CallRefused
        return agent


def checked_source(source: object) -> AgentSource:
    """Return `source` if it is an `Agent` or a function of one argument, or else raise."""
    if isinstance(source, Agent):
        return source
    if not callable(source) or isinstance(source, type):
        raise VoiceServerError(f"`agent` must be an Agent or a function, not {type(source).__name__}.")
    try:
        inspect.signature(source).bind("call")
    except TypeError:
        raise VoiceServerError("An `agent` function must be written as `def agent(call)`.") from None
    return source
