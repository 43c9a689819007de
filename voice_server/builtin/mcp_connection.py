"""Keeps a session with an MCP server, and makes a new one when that is lost. All on one event loop."""

import asyncio
import logging
from typing import Any

import anyio
from mcp import Client, types
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import MCPError

from voice_server.builtin.mcp_target import Target
from voice_server.errors import VoiceServerError
from voice_server.tools.tool import ToolError

log = logging.getLogger("voice_server")
PROBE_SECONDS = 5.0
CLOSE_SECONDS = 10.0


class _Session:
    """A task of its own, because the SDK's contexts must be left by the task that entered them."""

    def __init__(self, target: Target) -> None:
        self.ready: asyncio.Future[tuple[Client, list[types.Tool]] | Exception] = asyncio.Future()
        self.calls = 0
        self.scope = anyio.CancelScope()  # the SDK shields its clean-up from this kind of cancellation
        self.task = asyncio.create_task(self._hold(target))

    async def _hold(self, target: Target) -> None:
        failure: Exception = ConnectionError("the connection was closed")
        try:
            with self.scope:
                async with Client(target.transport(), cache=None) as client:
                    page = await client.list_tools()
                    tools = list(page.tools)
                    while page.next_cursor:
                        page = await client.list_tools(cursor=page.next_cursor)
                        tools += page.tools
                    self.ready.set_result((client, tools))
                    await anyio.sleep_forever()
        except Exception as error:
            failure = error
        finally:
            if not self.ready.done():
                self.ready.set_result(failure)


class Connection:
    def __init__(self, target: Target, connect_seconds: float) -> None:
        self._target, self._connect_seconds = target, connect_seconds
        self._current: _Session | None = None
        self._sessions: set[_Session] = set()
        self._connecting = asyncio.Lock()

    async def tools(self) -> list[types.Tool]:
        return (await self._connected())[2]

    async def call(
        self, name: str, arguments: dict[str, Any], progress: ProgressFnT, seconds: float
    ) -> types.CallToolResult:
        """The model reads what this raises, so only the log says where the server is and what it threw."""
        try:
            session, client, _ = await self._connected()
        except VoiceServerError as error:
            log.warning("%s", error)
            raise VoiceServerError("The tool's server is not available, so nothing was done.") from None
        session.calls += 1
        try:
            async with asyncio.timeout(seconds):
                return await client.call_tool(name, arguments, progress_callback=progress)
        except Exception as error:
            reason = self._reason(error, seconds)
            if isinstance(error, MCPError) and error.code == types.INVALID_PARAMS:
                raise ToolError(reason) from None
            if self._current is session:
                self._current = None
            log.warning("The MCP server %s failed during %s: %s.", self._target.name, name, reason)
            cause = f": {reason}" if isinstance(error, TimeoutError) else ""
            raise VoiceServerError(
                f"The tool's server failed during {name}{cause}. The action may or may not have happened."
            ) from None
        finally:
            session.calls -= 1
            if session is not self._current and not session.calls:  # other calls may finish on it first
                session.scope.cancel()

    async def close(self) -> None:
        for session in self._sessions:
            session.scope.cancel()
        if self._sessions:
            await asyncio.wait([session.task for session in self._sessions], timeout=CLOSE_SECONDS)

    async def _connected(self) -> tuple[_Session, Client, list[types.Tool]]:
        try:
            async with asyncio.timeout(self._connect_seconds), self._connecting:
                if self._current is None or not await self._answers(self._current):
                    self._current = self._new_session()
                session = self._current
                try:
                    outcome = await asyncio.shield(session.ready)
                except BaseException:
                    self._current = None
                    session.scope.cancel()
                    raise
                if isinstance(outcome, Exception):
                    raise outcome
                return session, *outcome
        except Exception as error:
            reason = self._reason(error, self._connect_seconds)
            raise VoiceServerError(
                f"The MCP server {self._target.name} is not available: {reason}."
            ) from None

    def _new_session(self) -> _Session:
        session = _Session(self._target)
        self._sessions.add(session)
        session.task.add_done_callback(lambda _: self._sessions.discard(session))
        return session

    async def _answers(self, session: _Session) -> bool:
        """A call is never sent twice, so a server that died while idle must be noticed before it."""
        if session.task.done() or isinstance(outcome := session.ready.result(), Exception):
            return False
        try:
            if not session.calls:  # a busy server may be slow to answer
                async with asyncio.timeout(PROBE_SECONDS):
                    await outcome[0].list_tools()  # not every protocol version has ping
        except Exception:
            session.scope.cancel()
            return False
        return True

    def _reason(self, error: Exception, seconds: float) -> str:
        if isinstance(error, TimeoutError):
            return f"no answer within {seconds:g} seconds"
        return self._target.explain(error)
