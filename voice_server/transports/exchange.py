"""What a transport asks of the server."""

import asyncio
from collections.abc import Coroutine
from contextlib import AbstractContextManager
from typing import Any, Protocol

from voice_server.agent import Agent
from voice_server.call.call import Call
from voice_server.call_info import CallInfo
from voice_server.settings import Settings

RING_SECONDS = 60


class Exchange(Protocol):
    settings: Settings
    tag: str  # of this replica, in a cluster

    def check_room(self, info: CallInfo | None = None) -> None:
        """Raises `Unavailable` unless a call could be taken now."""

    async def agent_for(self, info: CallInfo) -> Agent:
        """Raises `CallRefused`, `Unavailable`, or `VoiceServerError` if the author's function fails."""

    def admit(
        self, agent: Agent, info: CallInfo, *, pipeline: str | None = None
    ) -> AbstractContextManager[Call]:
        """Takes a slot. The call starts when the block ends; if that raises, the slot is given back."""

    def attach(self, call: Call, connection: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs a connection, which must return soon after the call ends. If it raises, that ends the call."""
