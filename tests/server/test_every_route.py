"""Every route, as the call's owner, another user, an operator and a stranger, served and mounted."""

from contextlib import asynccontextmanager

import pytest
from servers import every_route, fake_server, in_real_time
from visitors import bearer, mounted_server, placed, signing_in, status_of

KEY = "key-of-the-route-tests"
VISITORS = ("stranger", "another user", "owner", "operator")
ANYONE, NOBODY = set(VISITORS), set()
USERS, MAKER, OPERATOR = {"owner", "another user"}, {"owner", "operator"}, {"operator"}
# Who is let in, and the status that a request with no body then gets, while the call is live and after it.
ROUTES = {
    ("GET", "/"): (ANYONE, 200),
    ("GET", "/dialler"): (ANYONE, 200),
    ("GET", "/inspector"): (ANYONE, 200),
    ("GET", "/healthz"): (ANYONE, 200),
    ("GET", "/readyz"): (ANYONE, 200),
    ("POST", "/twilio/voice"): (NOBODY, None),
    ("POST", "/twilio/status"): (NOBODY, None),
    ("WS", "/twilio/stream"): (NOBODY, None),
    ("WS", "/twilio/stream/ID"): (NOBODY, None, None),
    ("GET", "/ice-servers"): (USERS, 200),
    ("GET", "/pipelines"): (USERS, 200),
    ("POST", "/calls"): (USERS, 415),
    ("POST", "/v1/realtime/client_secrets"): (USERS, 200),
    ("POST", "/v1/realtime/calls"): (USERS, 415),
    ("POST", "/v1/live/sessions"): (USERS, 400),
    ("WS", "/v1/realtime"): (USERS, 101),
    ("WS", "/v1/live/sessions"): (USERS, 101),
    ("PUT", "/calls/ID"): (MAKER, 415, 415),
    ("DELETE", "/calls/ID"): (MAKER, 204, 204),
    ("GET", "/calls/ID/events"): (MAKER, 200, 200),
    ("POST", "/calls/ID/events"): (MAKER, 400, 409),
    ("POST", "/calls/ID/images"): (MAKER, 400, 409),
    ("GET", "/calls/ID/tasks/ID/screen"): (MAKER, 404, 404),
    ("WS", "/v1/realtime?call_id=ID"): (MAKER, 101, 404),
    ("POST", "/v1/realtime/calls/ID/hangup"): (MAKER, 200, 404),
    ("WS", "/v1/live/sessions/ID/attach"): (MAKER, 101, 404),
    ("GET", "/v1/live/sessions/ID/hangup"): (MAKER, 400, 404),
    ("POST", "/v1/live/sessions/ID/hangup"): (MAKER, 200, 404),
    ("GET", "/calls"): (OPERATOR, 200),
    ("GET", "/calls/ID/timeline"): (OPERATOR, 200, 200),
    ("GET", "/calls/ID/recording"): (OPERATOR, 404, 404),
    ("GET", "/metrics"): (OPERATOR, 200),
    ("POST", "/tokens"): (OPERATOR, 201),
    ("POST", "/dial"): (OPERATOR, 415),
    ("POST", "/tasks"): (OPERATOR, 415),
    ("GET", "/tasks/ID"): (OPERATOR, 404, 404),
    ("DELETE", "/tasks/ID"): (OPERATOR, 404, 404),
}
PLACED_AT = {"/v1/realtime": "/v1/realtime/calls", "/v1/live": "/v1/live/sessions", "/": "/calls"}


class Served:
    """Users have tokens, and the operator has the key."""

    @asynccontextmanager
    async def running(self):
        async with fake_server(api_key=KEY, max_calls=50) as self.http:
            yield self.http

    async def credentials(self, visitor):
        if visitor in USERS:
            minted = await self.http.post("/tokens", json={"caller": visitor}, headers=bearer(KEY))
            return bearer(minted.json()["token"])
        return bearer(KEY) if visitor == "operator" else {}

    def let_in(self, path, listed):
        """The key places calls too, and a token cannot mint."""
        if listed is USERS:
            return OPERATOR if path.endswith("client_secrets") else USERS | OPERATOR
        return listed


class Mounted:
    """The users are "user 1" of two tenants. `authenticate` does not know the operator."""

    def running(self):
        users = {name: {"caller": "user 1", "tenant": name} for name in USERS}
        return mounted_server(
            authenticate=signing_in(**users), operator=signing_in(operator=None), api_key=KEY
        )

    async def credentials(self, visitor):
        return bearer(visitor)

    def let_in(self, path, listed):
        return listed


async def new_calls(server, http):
    """One on each protocol: its id, and the credentials that placed it."""
    calls = {}
    for prefix, path in PLACED_AT.items():
        owner = await server.credentials("owner")
        calls[prefix] = await placed(http, owner, path), owner
    return calls


async def check(server, http, calls, *, live):
    for (method, path), (listed, *statuses) in ROUTES.items():
        if not (live or "ID" in path):
            continue
        prefix = next(prefix for prefix in PLACED_AT if path.startswith(prefix))
        for visitor in VISITORS:
            call_id, owner = calls[prefix]
            as_maker = visitor == "owner" and listed is not USERS
            headers = owner if as_maker else await server.credentials(visitor)
            status = await status_of(http, method, path.replace("ID", call_id), headers)
            let_in = visitor in server.let_in(path, listed)
            assert status in ([statuses[not live]] if let_in else [401, 403]), (method, path, visitor)
            if live and let_in and listed is MAKER and (method, status) in (("DELETE", 204), ("POST", 200)):
                owner = await server.credentials("owner")
                calls[prefix] = await placed(http, owner, PLACED_AT[prefix]), owner


def test_every_route_has_a_row():
    listed = {(method, path.replace("hangup", "ID").partition("?")[0]) for method, path in ROUTES}
    assert listed == {(method, path.replace("unknown", "ID")) for method, path in every_route()}


@pytest.mark.parametrize("kind", [Served, Mounted])
@in_real_time
async def test_each_visitor_gets_only_their_routes_in_a_call_after_it_and_after_a_restart(kind):
    async with (server := kind()).running() as http:
        await check(server, http, calls := await new_calls(server, http), live=True)
        for call_id, owner in calls.values():
            await http.delete(f"/calls/{call_id}", headers=owner)
        await check(server, http, calls, live=False)
    async with server.running() as http:
        await check(server, http, calls, live=False)
