"""Offers whose audio never connects."""

import asyncio

import pytest
from servers import an_offer, eventually, fake_server, in_real_time, journal_in, of_type

from voice_server.errors import VoiceServerError
from voice_server.server import pending_offers
from voice_server.server.pending_offers import DISPLACED, FEWEST_FOR_A_CLIENT
from voice_server.transports.webrtc.dialler import Line, connected, dial


async def offered(http, offer, client="127.0.0.1", path="/calls"):
    headers = {"Content-Type": "application/sdp", "X-Forwarded-For": client}
    return (await http.post(path, content=offer, headers=headers)).raise_for_status()


async def reason_of_end(http, answer):
    call = answer.headers["location"].rpartition("/")[2]
    journal = journal_in(await http.get(f"/calls/{call}/events"))
    return next((event["reason"] for event in of_type(journal, "call_ended")), None)


def behind_a_proxy(**options):
    return fake_server(api_key="k" * 32, **options)


@pytest.mark.parametrize("path", ["/calls", "/v1/realtime/calls"])
@in_real_time
async def test_they_hold_no_slot_and_the_limit_is_exact_for_calls_that_connect(path):
    async with behind_a_proxy(max_calls=1) as http:
        http.headers["Authorization"], offer = f"Bearer {'k' * 32}", await an_offer()
        for number in range(3):
            await offered(http, offer, f"192.0.2.{number}", path)
        async with dial(str(http.base_url), key="k" * 32) as line:
            await eventually(lambda: of_type(line.events, "call_connected"))
            with pytest.raises(VoiceServerError, match="503"):
                async with dial(str(http.base_url), key="k" * 32):
                    pass
            assert not of_type(line.events, "call_ended")


@in_real_time
async def test_a_clients_own_offers_count_against_it_only_while_they_are_fresh(monkeypatch):
    monkeypatch.setattr(pending_offers, "FRESH_SECONDS", 60)
    async with behind_a_proxy(max_calls=1) as http:
        http.headers["Authorization"], offer = f"Bearer {'k' * 32}", await an_offer()
        await offered(http, offer)
        with pytest.raises(Exception, match="503"):
            await offered(http, offer)
        monkeypatch.setattr(pending_offers, "FRESH_SECONDS", 0)
        await offered(http, offer)


@in_real_time
async def test_an_offer_that_connects_once_the_last_slot_has_gone_is_told_so(monkeypatch):
    monkeypatch.setattr(pending_offers, "FRESH_SECONDS", 0)
    async with fake_server(max_calls=1) as http:
        answers, may_connect = [], asyncio.Event()

        async def exchange(offer):
            answers.append(
                await http.post("/calls", content=offer, headers={"Content-Type": "application/sdp"})
            )
            await may_connect.wait()
            return answers[0].text

        async def dawdle():
            async with connected(Line(), exchange, "127.0.0.1"):
                await asyncio.Future()

        dawdling = asyncio.create_task(dawdle())
        await eventually(lambda: answers)
        async with dial(str(http.base_url)) as line:
            await eventually(lambda: of_type(line.events, "call_connected"))
            may_connect.set()
            while not (reason := await reason_of_end(http, answers[0])):
                await asyncio.sleep(0.05)
            assert "limit of 1 calls" in reason and not of_type(line.events, "call_ended")
        dawdling.cancel()
        await asyncio.wait([dawdling])


@in_real_time
async def test_past_a_bound_the_client_that_has_the_most_loses_its_oldest(monkeypatch):
    monkeypatch.setattr(pending_offers, "FRESH_SECONDS", 0)
    async with behind_a_proxy(max_calls=1) as http:
        http.headers["Authorization"], offer = f"Bearer {'k' * 32}", await an_offer()
        modest = await offered(http, offer, "192.0.2.1")
        many = [await offered(http, offer, "192.0.2.2") for _ in range(FEWEST_FOR_A_CLIENT + 2)]
        assert [await reason_of_end(http, each) for each in many[:3]] == [DISPLACED, DISPLACED, None]
        for number in range(FEWEST_FOR_A_CLIENT):
            await offered(http, offer, f"192.0.2.{3 + number}")
        assert [await reason_of_end(http, each) for each in (modest, *many[2:4])] == [None, DISPLACED, None]
