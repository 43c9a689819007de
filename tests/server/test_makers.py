"""Who a caller is under `mount`, and whose a call is."""

import json
from dataclasses import dataclass
from enum import Enum
from ipaddress import ip_address
from typing import Annotated
from uuid import uuid4

import pytest
from fastapi import BackgroundTasks, Depends, Request
from servers import eventually, fake_server, in_real_time
from visitors import bearer, handshake, mounted_server, placed, signing_in, socket_to

from voice_server import Agent
from voice_server.store.recordings import recording_path

KEY = "key-of-the-maker-tests"
BROWSER = {"Caller-Key": "one-browser-that-two-share"}


@dataclass
class User:
    id: int
    name: str = "A. Smith"

    def __str__(self):
        return self.name


def noting(seen):
    return lambda call: seen.append(call) or Agent("Be brief.")


async def reads(http, call_id, headers):
    return (await http.get(f"/calls/{call_id}/events", headers=headers)).status_code


@in_real_time
async def test_whatever_is_an_id_becomes_the_callers_and_a_user_object_makes_no_two_users_one(caplog):
    uuid, seen = uuid4(), []
    ids = [(uuid, str(uuid)), (0, "0"), (ip_address("::1"), "::1"), (Enum("Desk", {"A": "a"}).A, "a")]
    cases = [*ids, (User(1), None), (User(2), None), (object(), None), ("", None), (("shop", 1), None)]
    cases += [({"caller": given}, caller) for given, caller in cases]
    users = {str(number): given for number, (given, _) in enumerate(cases)}
    async with mounted_server(noting(seen), authenticate=signing_in(**users)) as http:
        for name in users:
            assert await handshake(http, "/v1/realtime", additional_headers=bearer(name) | BROWSER) == 101
    assert [call.caller for call in seen] == [caller for _, caller in cases]
    assert caplog.text.count("a User that is no id") == 1


@pytest.mark.parametrize("given", [None, True, User(1), {"plan": "gold"}], ids=repr)
@in_real_time
async def test_with_no_id_a_call_is_reached_only_with_the_secret_that_placed_it(given):
    async with mounted_server(authenticate=signing_in(ann=given, bob=given)) as http:
        ann, bob = bearer("ann"), bearer("bob")
        own, other = {"Resume-Key": str(uuid4())}, {"Resume-Key": str(uuid4())}
        call_id = await placed(http, ann | own | BROWSER)
        for _ in ("live", "ended"):
            tries = (ann | own, bob, bob | other | BROWSER, own)
            assert [await reads(http, call_id, headers) for headers in tries] == [200, 403, 403, 401]
            assert (await http.delete(f"/calls/{call_id}", headers=ann | own)).status_code == 204
        assert await reads(http, await placed(http, ann | BROWSER), ann | BROWSER) == 200
        assert await reads(http, await placed(http, ann), bob) == 403


@in_real_time
async def test_values_of_one_call_and_the_order_of_metadata_do_not_change_who_it_is():
    users = signing_in(
        ann={"caller": 1, "shop": "a", "plan": "gold", "_page": "/basket"},
        again={"_page": "/help", "plan": "gold", "shop": "a", "caller": "1"},
        bob={"caller": 2, "shop": "a", "plan": "gold", "_page": "/basket"},
    )
    async with mounted_server(authenticate=users, api_key=KEY) as http:
        call_id = await placed(http, bearer("ann") | BROWSER)
        tries = (bearer("again"), bearer("bob") | BROWSER, bearer(KEY))
        assert [await reads(http, call_id, headers) for headers in tries] == [200, 403, 200]
        assert await reads(http, "unknown", bearer("bob")) == 403


@in_real_time
async def test_an_operator_dependency_that_says_false_or_fails_lets_nobody_in():
    def operator(request: Request):  # which a WebSocket does not have
        return request.headers["authorization"] == "Bearer boss"

    async with mounted_server(authenticate=signing_in(ann=1, bob=2), operator=operator) as http:
        call_id = await placed(http, bearer("ann"), "/v1/realtime/calls")
        for name, status in (("bob", 403), ("boss", 200)):
            assert (await http.get("/calls", headers=bearer(name))).status_code == status
            assert await reads(http, call_id, bearer(name)) == status
        for name, status in (("bob", 403), ("ann", 101)):
            path = f"/v1/realtime?call_id={call_id}"
            assert await handshake(http, path, additional_headers=bearer(name)) == status


@in_real_time
async def test_the_guards_are_run_as_fastapi_runs_dependencies():
    steps = []

    async def session():
        steps.append("opened")
        try:
            yield
        finally:
            steps.append("closed")

    def authenticate(user: int, call_id: str, _: Annotated[None, Depends(session)]):
        steps.append(call_id)
        return user

    def operator(later: BackgroundTasks, _: Annotated[None, Depends(session)]):
        later.add_task(steps.append, "audited")

    async with mounted_server(authenticate=authenticate, operator=operator) as http:
        assert (await http.get("/calls/abc/events?user=1")).status_code == 404
        await eventually(lambda: "closed" in steps)
        assert steps == ["opened", "abc", "audited", "closed"]
        assert (await http.get("/pipelines?user=x")).status_code == 422


@in_real_time
async def test_a_client_secret_places_its_minters_call_on_any_server_of_the_application(data_dir):
    seen, users = [], signing_in(ann={"caller": "ann", "shop": "Ann's bikes"}, bob="bob")
    async with (
        mounted_server(authenticate=users) as one,
        mounted_server(noting(seen), authenticate=users) as other,
    ):
        secret = (await one.post("/v1/realtime/client_secrets", headers=bearer("ann"))).json()["value"]
        assert not [path for path in data_dir.glob("*.*") if b"Ann's bikes" in path.read_bytes()]
        offered = ["realtime", f"openai-insecure-api-key.{secret}"]
        async with socket_to(other, "/v1/realtime", subprotocols=offered) as socket:
            call_id = json.loads(await socket.recv())["session"]["id"]
            tries = [await reads(other, call_id, bearer(each)) for each in ("ann", "bob", secret)]
        assert tries == [200, 403, 401]
        assert (await one.post("/v1/realtime/client_secrets", headers=bearer(secret))).status_code == 401
    assert (seen[0].caller, seen[0].metadata) == ("ann", {"shop": "Ann's bikes"})


@in_real_time
async def test_applications_that_share_a_key_and_a_store_share_no_token_secret_or_recording(data_dir):
    key = bearer(KEY)
    async with (
        fake_server(api_key=KEY, project="bikes") as one,
        fake_server(api_key=KEY, project="clinic") as other,
    ):
        token = (await one.post("/tokens", json={"caller": "user 1"}, headers=key)).json()["token"]
        secret = (await one.post("/v1/realtime/client_secrets", headers=key)).json()["value"]
        call_id = await placed(one, key)
        recording_path(data_dir, call_id).parent.mkdir(exist_ok=True)
        recording_path(data_dir, call_id).write_bytes(b"RIFF")
        for http, socket, recording in ((other, 401, 404), (one, 101, 200)):
            assert await handshake(http, "/v1/realtime", additional_headers=bearer(token)) == socket
            assert await handshake(http, "/v1/realtime", additional_headers=bearer(secret)) == socket
            assert (await http.get(f"/calls/{call_id}/recording", headers=key)).status_code == recording
