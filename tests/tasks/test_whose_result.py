"""A result or a timer reaches a later call only if that is proved to be the same caller's."""

import asyncio
import runpy
from datetime import date, timedelta
from pathlib import Path

import pytest
from scenarios import virtual
from tooled import LOOK_UP, Shop, hearing, until

from voice_server import Agent, CallInfo, builtin
from voice_server.call.numbers import phone_info
from voice_server.testing import FakeReasoner, use
from voice_server.testing.caller import connected
from voice_server.testing.simulation import simulated_server

ANN, OURS = "+12025550177", "+12025550100"
RINGS = phone_info("sip", ANN, OURS)


async def listen(new_call, info):
    async with connected(await new_call(info)) as caller:
        await asyncio.sleep(30)
    return caller.heard


async def ask_and_hang_up(new_call, info, away=60):
    async with connected(await new_call(info)) as caller:
        await caller.ask("where is my order?")
    await asyncio.sleep(away)


@pytest.mark.parametrize("away", [1, 60])
@pytest.mark.parametrize("later", [RINGS, phone_info("twilio", OURS, ANN, outbound=True)])
@virtual
async def test_a_phone_number_proves_nothing(later, away):
    async with simulated_server(Shop().agent, reasoner=FakeReasoner([LOOK_UP])) as new_call:
        await ask_and_hang_up(new_call, RINGS, away)
        assert await listen(new_call, later) == ""


@virtual
async def test_the_clinic_tells_a_missed_appointment_only_after_the_date_of_birth(tmp_path, monkeypatch):
    monkeypatch.setenv("CLINIC_DATABASE", str(tmp_path / "clinic.db"))
    clinic = runpy.run_path(str(Path(__file__).parents[2] / "examples/clinic/clinic.py"))
    clinic["one"]("INSERT INTO patients VALUES (?, 'Ann Lee', '1980-03-05')", ANN)
    clinic["one"]("INSERT INTO appointments VALUES (?, ?)", f"{date.today() + timedelta(9)} 10:30", ANN)
    reception = Agent("", tools=clinic["RECEPTION"].tools, state=lambda: clinic["Visit"](ANN))

    async def identify(caller, request):
        await caller.ask(request, typed=True)
        await hearing(caller, "birth?")
        await caller.wait()
        caller.type("March 5th, 1980.")

    steps = [use("find_appointment"), use("move_appointment")]
    async with simulated_server(reception, reasoner=FakeReasoner(steps)) as new_call:
        async with connected(await new_call(RINGS)) as caller:
            await identify(caller, "When is my appointment?")
            await hearing(caller, "Your appointment")
        assert await listen(new_call, RINGS) == ""
        async with connected(await new_call(RINGS)) as caller:
            await identify(caller, "Move my appointment.")
            await hearing(caller, "From your last call: Your appointment is on")


@virtual
async def test_a_forged_number_can_neither_read_nor_cancel_its_owners_timers():
    steps = use("set_timer", after=2, unit="hours", reminder="pills"), "Set.", use("cancel_timers")
    async with simulated_server(
        Shop(tools=[builtin.timers()]).agent, reasoner=FakeReasoner(steps)
    ) as new_call:
        for request in ("set a timer.", "no timers now."):
            async with connected(await new_call(RINGS)) as caller:
                await caller.ask(request)
                await until(caller, "tool_ended")
                await caller.wait()
        assert "pills" not in caller.heard and caller.tools_run == [("cancel_timers", {})]


@pytest.mark.parametrize("name", ["", "support"])
@virtual
async def test_one_tenants_user_is_not_anothers(name):
    tools = Shop().agent.tools

    def agent(call):
        return Agent(f"You work for {call.metadata.get('tenant', 'us')}.", tools=tools, name=name)

    def user(**metadata):
        return CallInfo(caller="1", metadata=metadata)

    async with simulated_server(agent, reasoner=FakeReasoner([LOOK_UP])) as new_call:
        await ask_and_hang_up(new_call, user(tenant="acme", _request="a"))
        assert [await listen(new_call, other) for other in (user(tenant="globex"), user())] == ["", ""]
        assert "Tuesday" in await listen(new_call, user(tenant="acme", _request="b", plan="gold"))
