"""What a transport needs around it on the virtual clock: real calls on fake engines, and no network."""

import asyncio
import json
from contextlib import asynccontextmanager, contextmanager

from scenarios import AGENT

from voice_server.call.inputs import HangUp
from voice_server.call_info import CallInfo
from voice_server.journal.events import BROKE_DOWN, SERVER_STOPPED
from voice_server.settings import Settings
from voice_server.testing.simulation import simulated_server


class Host:
    """A `CallHost`. What a call or its connection raises fails the test."""

    tag = ""

    def __init__(self, new_call, group, settings):
        self.settings, self.calls = settings, []
        self._new_call, self._group, self._prepared = new_call, group, []

    async def agent_for(self, info):
        self._prepared.append(call := await self._new_call(info))
        return call.first_agent

    @contextmanager
    def admit(self, agent, info, *, pipeline=None):
        yield (call := next(call for call in self._prepared if call.info is info))
        self.calls.append(call)
        self.attach(call, call.run())

    def attach(self, call, connection):
        return self._group.create_task(connection)

    async def call(self, transport):
        with self.admit(await self.agent_for(info := CallInfo(transport)), info) as call:
            return call

    async def hang_up(self):
        await asyncio.sleep(0.001)
        for call in self.calls:
            call.send(HangUp(SERVER_STOPPED))
        await asyncio.sleep(0.001)


@asynccontextmanager
async def hosting(agent=AGENT, *, pipeline="streaming", **options):
    """Yield a host. At the end, no call may have broken down, and the store must be able to take each."""
    async with simulated_server(agent, pipeline=pipeline) as new_call, asyncio.TaskGroup() as group:
        yield (host := Host(new_call, group, Settings(**options)))
        await host.hang_up()
    for call in host.calls:
        assert ending_of(call) != BROKE_DOWN
        for event in call.journal.events:
            strict_json(event.to_json().encode())


class MemorySocket:
    """A `Socket` whose other end is the test."""

    def __init__(self):
        self.received, self._unread = [], asyncio.Queue()

    async def receive(self):
        return await self._unread.get()

    async def send(self, text):
        self.received.append(strict_json(text.encode()))

    async def deliver(self, *messages, then_wait=0.001):
        for message in messages:
            self._unread.put_nowait(json.dumps(message) if isinstance(message, dict) else message)
        await asyncio.sleep(then_wait)


def strict_json(data):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON.")

    return json.loads(data, parse_constant=refuse)


def events_of(call, kind):
    return [event for event in call.journal.events if event.type == kind]


def ending_of(call):
    return next((event.reason for event in events_of(call, "call_ended")), None)


async def soon(condition, seconds=30):
    for _ in range(seconds * 10):
        if result := condition():
            return result
        await asyncio.sleep(0.1)
    raise AssertionError("It never happened.")
