"""One seed's run: a server on one store, its callers, its restart, and the calm in which all must settle."""

import asyncio
import logging
import shutil
import time
from collections import Counter
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import httpx2

from voice_server.call_info import CallInfo
from voice_server.errors import Unavailable
from voice_server.server import service
from voice_server.server.agent_resolver import AgentResolver
from voice_server.settings import Settings
from voice_server.store.database import FILE, open_database
from voice_server.tools.threads import NoThreads

from .callers import Caller
from .disk import Disk
from .engines import failing_engines
from .faults import Faults
from .repeatable import run_repeatably
from .shop import ORDERS, Shop

CALLS = 10  # for each seed
PIPELINES = ("cascade", "streaming", "duplex")
ARRIVAL_SECONDS = 20
SETTLE_SECONDS = 300  # longer than a hung thought and a hung hook take to time out
LONGEST_SECONDS = 1500
SETTINGS = {"max_calls": 2 * CALLS, "echo_cancellation": False, "embedder": "none", "reasoner_timeout": 20}


class World:
    """What happens for one seed. Once it has run, it is the record that the checks read."""

    def __init__(self, seed, folder):
        self.seed, self.faults, self._folder = seed, Faults(seed), folder
        self.disk, self.shop = Disk(folder / FILE, self.faults), Shop(self.faults, lambda: time.monotonic())
        self._chance = chance = self.faults.stream("world")
        self.models = chance.choice(["capable", "capable", "routed", "choosing"])
        self.arrangement = chance.choice(["auto", "auto", "delegate", "advise"])
        self.posts_a_task = chance.random() < 0.2  # seldom, since the routes are dear to build
        self._orders = chance.sample(ORDERS, 100)
        self.callers, self.posted = [], []  # the second holds the tasks that got a 202
        self.stops = []  # when a server stopped, and whether it could store all that it had
        self.log, self.left_running, self.in_use = [], [], Counter()
        self.tables = {}
        self._server, self._is_up = None, asyncio.Event()

    async def run(self):
        asyncio.get_running_loop().set_exception_handler(self._note_unhandled)
        chance = self._chance
        stop = chance.choice([None, None, None, "drains", "stops", "crashes"])
        async with asyncio.timeout(LONGEST_SECONDS), asyncio.TaskGroup() as group:
            visits = [self._call(number) for number in range(CALLS)] + [self._post_task()]
            visits = [group.create_task(job) for job in (*visits, self.disk.have_outages())]
            if stop:
                async with self._serving():
                    await asyncio.sleep(chance.uniform(2, ARRIVAL_SECONDS))
                    await self._stop(stop)
                is_whole = stop != "crashes" and not self.disk.outage
                self.stops.append((time.monotonic(), is_whole and self.disk.last_fault < self._stop_began))
                self.disk.is_cut_off = False
                await asyncio.sleep(chance.uniform(0, 5))
            async with self._serving():
                await asyncio.wait(visits)
                await self._settle()
                self._note_left_running(lambda task: task.call_id)
        await asyncio.sleep(1)
        self._note_left_running(lambda task: task is not asyncio.current_task())

    @asynccontextmanager
    async def _serving(self):
        settings = Settings(data_dir=self._folder, arrangement=self.arrangement, **SETTINGS)
        engines = failing_engines(self.faults, self.in_use, self.models)
        self._server = service.Service(AgentResolver(self.shop.agent), "shop", engines, settings)
        self.faults.spared.add(None)  # an engine that cannot start is a fault of another kind
        async with self._server.running():
            self.faults.spared.remove(None)
            self._is_up.set()
            yield

    async def _stop(self, how):
        self.faults.counts[f"server {how}"] += 1
        self._is_up.clear()
        for caller in self.callers:
            caller.is_healthy &= caller.call.ended
        if how == "drains":
            await self._server.call_manager.drain(3)
        elif how == "crashes":
            self.disk.is_cut_off = True
            self._server.call_manager.hurried.set()
        self._stop_began = time.monotonic()

    async def _arrive(self, chance):
        await asyncio.sleep(chance.uniform(0, ARRIVAL_SECONDS))
        await self._is_up.wait()

    async def _call(self, number):
        await self._arrive(chance := self.faults.stream(f"caller {number}"))
        is_healthy = number == 0
        info = CallInfo(caller=None if is_healthy else chance.choice([None, "ann", "bob", "cy"]))
        while True:
            with suppress(Unavailable):
                agent = await (manager := self._server.call_manager).agent_for(info)
                with manager.admit(agent, info, pipeline=chance.choice(PIPELINES)) as call:
                    self.faults.spared |= {call.id} if is_healthy else set()
                    caller = Caller(call, self.faults, chance, self._orders, is_healthy=is_healthy)
                break
            await self._arrive(chance)
        self.callers.append(caller)
        await asyncio.gather(manager.attach(call, caller.line.run()), caller.run())

    async def _post_task(self):
        await self._arrive(self.faults.stream("back end"))
        if self.posts_a_task:
            transport = httpx2.ASGITransport(self._server.app)
            async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:
                answer = await client.post(
                    "/tasks", json={"text": f"ship {self._orders.pop()}", "caller": "ann"}
                )
            assert answer.status_code in (202, 503), answer.text
            self.posted += [answer.json()["id"]] if answer.status_code == 202 else []

    async def _settle(self):
        """End the faults, and wait until no work is left, in the process or in the store."""
        self.faults.are_over = True
        deadline, calm, pause = time.monotonic() + SETTLE_SECONDS, 0, 1
        while calm < 2 and time.monotonic() < deadline:
            await asyncio.sleep(pause := min(pause * 1.3, 10))
            self.tables = {name: self.disk.rows(name) for name in ("tasks", "timers", "actions", "calls")}
            is_busy = self.tables["timers"] or any(row["finished"] is None for row in self.tables["tasks"])
            is_busy = is_busy or any(task.call_id for task in asyncio.all_tasks())
            calm = 0 if is_busy or self._server.call_manager.status().degraded else calm + 1
        self.tables["events"] = self.disk.rows("events")

    def _note_left_running(self, is_meant):
        self.left_running += sorted(
            task.get_coro().__qualname__ for task in asyncio.all_tasks() if is_meant(task)
        )

    def _note_unhandled(self, loop, context):
        logging.getLogger("voice_server").critical(context["message"], exc_info=context.get("exception"))


def simulate(seed):
    """Run one seed, and return its `World`."""
    empty = _empty_store()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        shutil.copy(Path(empty.name) / FILE, folder)
        world = World(seed, folder)
        stack.enter_context(world.disk.failing())
        stack.enter_context(_logging_to(world.log))
        stack.enter_context(patch.object(service, "ToolThreads", lambda **_: NoThreads()))
        # No write can land while a read blocks the only thread. So reads overtake, as they do slow writes.
        stack.enter_context(patch("voice_server.store.database.OWN_WRITES_SECONDS", 0))
        if not world.posts_a_task:
            stack.enter_context(patch.object(service, "create_app", lambda *_, **__: None))
        run_repeatably(seed, _logged(world.run()))
    return world


async def _logged(run):
    try:
        await run
    except Exception:
        logging.getLogger("voice_server").critical("The run did not reach its end.", exc_info=True)


@cache
def _empty_store():
    async def migrate():
        async with open_database(Settings(data_dir=folder.name)):
            pass

    folder = TemporaryDirectory()
    asyncio.run(migrate())
    return folder


@contextmanager
def _logging_to(records):
    log, handler = logging.getLogger("voice_server"), logging.Handler(logging.WARNING)
    handler.emit = records.append
    with patch.multiple(log, handlers=[handler], propagate=False):
        yield
