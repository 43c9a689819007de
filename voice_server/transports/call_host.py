"""The interface through which a transport starts calls on the server."""

import asyncio
from collections.abc import Coroutine
from contextlib import AbstractContextManager
from typing import Any, Protocol

from voice_server.agent import Agent
from voice_server.call.call import Call
from voice_server.call_info import CallInfo
from voice_server.settings import Settings
from voice_server.task_group import TaskGroup

RING_SECONDS = 60


class CallHost(Protocol):
    """The part of the server that admits calls and runs their connections."""

    settings: Settings
    tag: str  # of this replica, in a cluster

    def check_room(self, info: CallInfo | None = None) -> None:
        """Raise `Unavailable` unless a call could be taken now."""

    async def agent_for(self, info: CallInfo) -> Agent:
        """Return the agent for a call.

        Raise `CallRefused`, `Unavailable`, or `VoiceServerError` if the author's function fails.
        """

    def admit(
        self, agent: Agent, info: CallInfo, *, pipeline: str | None = None
    ) -> AbstractContextManager[Call]:
        """Take a slot and yield a new call, which starts when the block ends. An error frees the slot."""

    def attach(self, call: Call, connection: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run a connection, which must return soon after the call ends. If it raises, the call is ended."""


async def run_until_end(call: Call, *jobs: Coroutine[Any, Any, None]) -> None:
    """Run a connection's jobs side by side, and cancel them when the call ends."""
    async with TaskGroup() as group:
        tasks = [*map(group.create_task, jobs)]
        await call.wait_for_end()
        for task in tasks:
            task.cancel()
