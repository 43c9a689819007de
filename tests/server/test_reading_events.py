"""`GET /calls/ID/events?seen=N`, on a live call and on an ended one."""

import threading

from servers import an_offer, fake_server, in_real_time, journal_in, of_type

from voice_server.journal.events import Event


async def a_quiet_call(http):
    """Place a call whose audio never connects, so that its journal grows only by what the test sends."""
    placed = await http.post("/calls", content=await an_offer(), headers={"Content-Type": "application/sdp"})
    return placed.headers["location"]


@in_real_time
async def test_a_live_call_serialises_only_its_unseen_events_and_off_the_event_loop(monkeypatch):
    serialised, to_json = [], Event.to_json

    def spy(event):
        serialised.append((to_json(event), threading.current_thread()))
        return serialised[-1][0]

    async def never_stored(*_, **__):
        """Stand in for the store, which serialises every event too."""

    monkeypatch.setattr("voice_server.store.archive.Archive.keep", never_stored)
    async with fake_server() as http:
        route = f"{await a_quiet_call(http)}/events"
        for order in range(6):
            await http.post(route, json={"type": "paid", "order": order})
        whole = journal_in(await http.get(route))
        seen = whole.index(of_type(whole, "outside_event")[3])
        with monkeypatch.context() as patch:
            patch.setattr(Event, "to_json", spy)
            response = await http.get(route, params={"seen": seen})
    assert journal_in(response)[: len(whole) - seen] == whole[seen:]
    assert [line for line, _ in serialised] == response.text.splitlines()
    assert threading.current_thread() not in {thread for _, thread in serialised}


@in_real_time
async def test_seen_at_or_past_the_end_gives_an_empty_200_for_a_live_and_an_ended_call():
    async def check_the_end():
        while True:  # a live call may gain an event between two requests
            length = len(journal_in(await http.get(route)))
            responses = [
                await http.get(route, params={"seen": seen}) for seen in (length, length + 1, 10**30)
            ]
            if len(journal_in(await http.get(route))) == length:
                break
        assert [(each.status_code, each.text) for each in responses] == [(200, "")] * 3
        assert journal_in(await http.get(route, params={"seen": length - 1}))

    async with fake_server() as http:
        route = f"{(call := await a_quiet_call(http))}/events"
        await check_the_end()
        await http.delete(call)
    # A new server on the same store has no call in memory.
    async with fake_server() as http:
        assert journal_in(await http.get(route))[-1]["type"] == "call_ended"
        await check_the_end()
        assert (await http.get("/calls/unknown/events", params={"seen": 1})).status_code == 404
