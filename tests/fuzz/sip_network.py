"""A SIP phone whose sockets are all in memory, since a damaged message may name any host."""

import asyncio
from contextlib import asynccontextmanager
from unittest.mock import patch

from aiosipua import SipMessage

from fuzz.in_memory import hosting
from voice_server.transports.sip import rtp_stream
from voice_server.transports.sip.phone import SipPhone

PEER, STRANGER = ("127.0.0.2", 5070), ("127.0.0.3", 5070)
SDP = (
    "v=0\r\no=- 1 1 IN IP4 127.0.0.2\r\ns=-\r\nc=IN IP4 127.0.0.2\r\nt=0 0\r\nm=audio 4000 RTP/AVP 0 9 96\r\n"
    "a=rtpmap:0 PCMU/8000\r\na=rtpmap:96 telephone-event/8000\r\na=fmtp:96 0-15\r\na=sendrecv\r\n"
)


def request(method, number, body="", kind="application/sdp", *, call="one", tag="TAG", more=""):
    """TAG stands for the server's tag. With no Content-Length, the body is the rest of the datagram."""
    return (
        f"{method} sip:200@127.0.0.1 SIP/2.0\r\n"
        f"Via: SIP/2.0/UDP 127.0.0.2:5070;branch=z9hG4bK{call}{number}\r\n"
        f'From: "A" <sip:+15550100@127.0.0.2;user=phone>;tag=a\r\n'
        f"To: <sip:200@127.0.0.1>{tag and ';tag='}{tag}\r\n"
        f"Call-ID: {call}\r\nCSeq: {number} {method}\r\nContact: <sip:127.0.0.2:5070>\r\n{more}"
        f"Content-Type: {kind}\r\n\r\n{body}"
    )


class Udp:
    """Stands in for a UDP socket, or for asyncio's transport over one."""

    def __init__(self):
        self.sent, self.closed = [], False
        self.on_readable = self._unread = None

    def sendto(self, data, address):
        self.sent.append((data, address))

    def arrive(self, data, sender):
        self._unread = data, sender
        self.on_readable()

    def recvfrom(self, size):
        return self._unread[0][:size], self._unread[1]

    def getsockname(self):
        return "127.0.0.1", 5000

    def fileno(self):
        return -1 if self.closed else 1

    def close(self):
        self.closed = True


class Network:
    """The other end of the phone's sockets."""

    def __init__(self, host):
        self.host, self.sip, self.audio = host, Udp(), []
        self.phone, self._protocol, self._tag = SipPhone(host, 5060), None, "none"

    def send(self, text, sender=PEER):
        self._protocol.datagram_received(text.replace("TAG", self._tag).encode(), sender)

    async def ask(self, text, sender=PEER):
        """Return the messages that the phone sends at once."""
        before = len(self.sip.sent)
        self.send(text, sender)
        await asyncio.sleep(0.001)
        return [SipMessage.parse(data) for data, _ in self.sip.sent[before:]]

    async def call(self, name="one"):
        answer = (await self.ask(request("INVITE", 1, SDP, call=name, tag="")))[-1]
        assert answer.status_code == 200
        self._tag = answer.to_addr.tag
        await self.ask(request("ACK", 1, call=name))
        return self.host.calls[-1]

    def dialogs(self):
        agent = self.phone._agent
        return [*agent.legs, *agent.active_calls]

    async def create_datagram_endpoint(self, new_protocol, address):
        self._protocol = new_protocol()
        return self.sip, self._protocol

    def bound_socket(self, *_, **__):
        self.audio.append(udp := Udp())
        return udp


@asynccontextmanager
async def sip_network(**options):
    """Yield the network of a started phone. At the end, every call's port must have been closed."""
    loop = asyncio.get_running_loop()
    async with hosting(sip_peers=PEER[0], **options) as host:
        network = Network(host)
        with (
            patch.object(rtp_stream, "bound_socket", network.bound_socket),
            patch.multiple(
                loop,
                create_datagram_endpoint=network.create_datagram_endpoint,
                add_reader=lambda udp, read: setattr(udp, "on_readable", read),
                remove_reader=lambda udp: None,
            ),
        ):
            await network.phone.start()
            try:
                yield network
            finally:
                await host.hang_up()
                await network.phone.aclose()
    assert all(udp.closed for udp in network.audio)
