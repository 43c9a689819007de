"""Ways to send input to a server. Each returns what came of it, as text."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager, suppress

from aiortc import RTCDataChannel, RTCDataChannelParameters, RTCSctpTransport
from fuzz.sip_network import request
from servers import an_offer, eventually, journal_in, of_type
from websockets import ConnectionClosed
from websockets.asyncio.client import connect

from benchmarks.transports.callers import by_twilio
from voice_server.transports.webrtc.dialler import Line, dial

KEY = "key-of-the-limits-tests"
HEAD = f"HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {KEY}\r\n"
SDP, JSON = {"Content-Type": "application/sdp"}, {"Content-Type": "application/json"}


class GentleSctp(RTCSctpTransport):
    """Keeps few packets in flight. A burst would overflow the server's socket, and take long to repeat."""

    _cwnd = property(lambda self: 20_000, lambda self, wanted: None)


class Client:
    def __init__(self, http, sip_port):
        self.http, self.url, self._sip_port = http, str(http.base_url), sip_port
        self.address = http.base_url.host, http.base_url.port

    async def post(self, path, body, headers=JSON, **options):
        """Any call or task that this starts is ended."""
        content = json.dumps(body) if isinstance(body, dict) else body
        response = await self.http.post(path, content=content, headers=headers, **options)
        if location := response.headers.get("location"):
            await self.http.delete(location.removeprefix("/v1/realtime"))
        return f"{response.status_code} {response.text[:200]}"

    async def get(self, path):
        return str((await self.http.get(path)).status_code)

    async def offer(self, extra, way="/calls"):
        """Post a valid offer with `extra` lines at its end."""
        sdp = await an_offer() + extra
        if way == "multipart":
            return await self.post("/v1/realtime/calls", None, None, files={"sdp": (None, sdp)})
        return await self.post(way, sdp, SDP)

    async def post_to_a_call(self, route, *bodies):
        """Return the first refusal, or else the last answer."""
        async with self.realtime() as (_, call_id):
            for body in bodies:
                if not (outcome := await self.post(f"/calls/{call_id}/{route}", body)).startswith("2"):
                    break
        return outcome

    async def raw(self, *pieces):
        """Write bytes to the HTTP port, and return the status."""
        reader, writer = await asyncio.open_connection(*self.address)
        try:
            for piece in pieces:
                writer.write(piece.encode())
                await writer.drain()
            return (await reader.readline()).decode().removeprefix("HTTP/1.1 ") or "closed"
        except ConnectionError:
            return "closed"
        finally:
            writer.transport.abort()

    async def first_of_many(self, count, start):
        """Return whether the first of `count` connections that send only `start` can finish its request."""
        links = [await asyncio.open_connection(*self.address)]
        try:
            for _ in range(count - 1):
                links.append(await asyncio.open_connection(*self.address))
                links[-1][1].write(start.encode())
            assert await self.raw(f"GET /healthz {HEAD}\r\n") == "200 OK\r\n"
            links[0][1].write(f"GET /healthz {HEAD}\r\n".encode())
            return (await links[0][0].readline()).decode().removeprefix("HTTP/1.1 ") or "closed"
        except ConnectionResetError:
            return "closed"
        finally:
            for _, writer in links:
                writer.transport.abort()

    def socket(self, path):
        headers = {"Authorization": f"Bearer {KEY}"}
        return connect(f"ws{self.url[4:]}{path}", additional_headers=headers, proxy=None, max_queue=None)

    @asynccontextmanager
    async def realtime(self):
        async with self.socket("/v1/realtime") as link:
            yield link, json.loads(await link.recv())["session"]["id"]

    async def events(self, *events, last="input_audio_buffer.clear", path="/v1/realtime"):
        """Send events and then the `last`, and return the first error, or else "taken" at its answer."""
        async with self.socket(path) as link:
            with suppress(ConnectionClosed):
                for event in (*events, {"type": last}):
                    await link.send(json.dumps(event) if isinstance(event, dict) else event)
            try:
                while (answer := json.loads(await link.recv()))["type"] != "error":
                    if answer["type"].startswith(last):
                        return "taken"
            except ConnectionClosed:
                return "closed"
            return answer["error"]["message"]

    async def frames(self, count):
        """Send one message in `count` fragments, nearly all of them empty."""
        async with self.realtime() as (link, _):
            event, mask = b'{"type": "input_audio_buffer.clear"}', bytes(4)
            empty = [b"\x01\x80" + mask, (b"\x00\x80" + mask) * (count - 2)]
            link.transport.write(b"".join([*empty, bytes([0x80, 0x80 + len(event)]), mask, event]))
            with suppress(ConnectionClosed):
                return json.loads(await link.recv())["type"]
            return "closed"

    async def sidebands(self, count):
        async with self.realtime() as (_, call_id):
            links = [await self.socket(f"/v1/realtime?call_id={call_id}") for _ in range(count)]
            try:
                return json.loads(await links[-1].recv())["type"]
            except ConnectionClosed as closed:
                return closed.rcvd.reason
            finally:
                await asyncio.gather(*(link.close() for link in links))

    async def on_the_channel(self, *messages, more_channels=0):
        """Send messages and then a key, and return the first error or the call's end, or else "taken"."""
        async with dial(self.url, key=KEY) as line:
            await eventually(lambda: line.events)
            (sctp := line.channel.transport)._remote_max_message_size = 0  # which means that there is none
            sctp.__class__ = GentleSctp
            for _ in range(more_channels):
                RTCDataChannel(sctp, RTCDataChannelParameters("more"))
            for message in (*messages, '{"type": "keys", "keys": "1"}'):
                line.channel.send(message)
            return await self._outcome_of(line.location)

    async def from_twilio(self, count, size):
        async def calls():
            return {each["id"] for each in (await self.http.get("/calls")).json()}

        earlier = await calls()
        async with by_twilio(self.url, Line()) as carrier:
            for _ in range(count):
                carrier.send("unknown", padding="a" * size)
            carrier.send("dtmf", dtmf={"digit": "1"})
            while not (new := await calls() - earlier):
                await asyncio.sleep(0.05)
            return await self._outcome_of(f"/calls/{max(new)}")

    async def sip(self, more):
        """Send OPTIONS with `more` headers and then a plain one, and return the fate of the first."""
        with socket.socket(type=socket.SOCK_DGRAM) as udp:
            udp.bind(("127.0.0.1", 0))
            udp.setblocking(False)
            own = "{}:{}".format(*udp.getsockname())
            for number, headers in enumerate((more, "")):
                text = request("OPTIONS", number, call=own, tag="", more=headers).replace(
                    "127.0.0.2:5070", own
                )
                udp.sendto(text.encode(), ("127.0.0.1", self._sip_port))
            answer = await asyncio.get_running_loop().sock_recv(udp, 9000)
        return "answered" if b"CSeq: 0" in answer else "dropped"

    async def _outcome_of(self, location):
        while True:
            journal = journal_in(await self.http.get(f"{location}/events"))
            for kind, field in (("error", "message"), ("call_ended", "reason"), ("keys_pressed", "")):
                if found := of_type(journal, kind):
                    return found[0].get(field, "taken")
            await asyncio.sleep(0.05)
