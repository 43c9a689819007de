"""Extends aiosipua's UDP transport with a check on senders, and with the retransmissions that it lacks."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass

from aiosipua import SipRequest, SipResponse
from aiosipua.dialog import create_dialog_from_request
from aiosipua.transport import UdpSipTransport, _response_destination

from voice_server.token_bucket import TokenBucket

log = logging.getLogger("voice_server")
Address = tuple[str, int]
Key = tuple[str | None, ...]
FIRST_REPEAT_SECONDS, LONGEST_REPEAT_SECONDS, TRANSACTION_SECONDS = 0.5, 4.0, 32.0  # RFC 3261's T1, T2 and F
RINGING_SECONDS = 180
LARGEST_MESSAGE = 16 * 1024
BYTES_PER_COST = 2048  # a larger message counts as several, since each is kept for a transaction's length


@dataclass
class _Asked:
    request: SipRequest
    outcome: asyncio.Future[SipResponse | None]
    timer: asyncio.TimerHandle


@dataclass
class _Served:
    request: SipRequest
    at: float
    response: SipResponse | None = None


class Datagrams(UdpSipTransport, asyncio.DatagramProtocol):
    """A SIP transport that admits only peers, limits their rate, and retransmits as RFC 3261 requires."""

    def __init__(self, address: Address, is_peer: Callable[[str], bool]) -> None:
        super().__init__(local_addr=address)
        self._is_peer, self._loop = is_peer, asyncio.get_running_loop()
        self._allowances = {True: TokenBucket(1000, 4000), False: TokenBucket(2, 20)}
        self._asked: dict[Key, _Asked] = {}
        self._served: dict[Key, _Served] = {}

    async def start(self) -> None:
        self._udp_transport, _ = await self._loop.create_datagram_endpoint(lambda: self, self.local_addr)

    def datagram_received(self, data: bytes, addr: Address) -> None:
        if len(data) > LARGEST_MESSAGE or not data.strip(b"\r\n\0 "):
            return
        if self._allowances[self._is_peer(addr[0])].spend(1 + len(data) // BYTES_PER_COST):
            self._dispatch(data, (addr[0], addr[1]))

    def send(self, message: SipRequest | SipResponse, addr: Address) -> None:
        if not self._udp_transport:
            return
        served = self._served.get(_key(message)) if self._is_peer(addr[0]) else None
        if isinstance(message, SipResponse) and served:
            if not message.headers.get("record-route") and message.status_code < 300:
                for route in served.request.headers.get("record-route"):
                    message.headers.append("Record-Route", route)
            served.response = message
        elif isinstance(message, SipRequest) and message.method != "ACK":
            timer = self._repeat_later(message, addr, 0.0, FIRST_REPEAT_SECONDS)
            self._asked[_key(message)] = _Asked(message, self._loop.create_future(), timer)
        super().send(message, addr)

    def outcome_of(self, request: SipRequest) -> asyncio.Future[SipResponse | None]:
        """Return a future for the final response to a request just sent. It gives None if none comes."""
        return asyncio.shield(self._asked[_key(request)].outcome)

    def respond(self, request: SipRequest, status: int, reason: str = "") -> None:
        self.send_reply(create_dialog_from_request(request).create_response(request, status, reason))

    def should_handle(self, message: SipRequest | SipResponse, addr: Address) -> bool:
        """Return whether a message is new and from a peer.

        A stranger's INVITE is refused here, and a repeated request gets its earlier response again.
        """
        if isinstance(message, SipRequest) and not _can_be_answered(message, addr):
            return False
        if not self._is_peer(addr[0]):
            if isinstance(message, SipRequest) and message.method == "INVITE":
                log.warning("Refused a SIP call from %s, which is not among the sip_peers.", addr[0])
                self.respond(message, 403)
            return False
        if isinstance(message, SipResponse):
            return self._note_response(message, addr)
        now = self._loop.time()
        while (
            self._served and self._served[oldest := next(iter(self._served))].at < now - TRANSACTION_SECONDS
        ):
            del self._served[oldest]
        served = self._served.setdefault(_key(message), _Served(message, now))
        if served.response:
            self.send_reply(served.response)
        return served.request is message

    async def stop(self) -> None:
        for key in list(self._asked):
            self._settle(key, None)
        await super().stop()

    def _note_response(self, response: SipResponse, addr: Address) -> bool:
        if not (asked := self._asked.get(key := _key(response))):
            return key[-1] == "INVITE" and response.status_code // 100 == 2  # our ACK was lost
        if response.status_code >= 200:
            self._settle(key, response)
            if asked.request.method == "INVITE" and response.status_code >= 300:
                super().send(_acknowledgement(asked.request, response), addr)
        elif asked.request.method == "INVITE":
            asked.timer.cancel()
            asked.timer = self._loop.call_later(RINGING_SECONDS, self._settle, key, None)
        return True

    def _repeat_later(
        self, request: SipRequest, addr: Address, waited: float, wait: float
    ) -> asyncio.TimerHandle:
        def repeat() -> None:
            if waited + wait >= TRANSACTION_SECONDS:
                self._settle(_key(request), None)
            else:
                UdpSipTransport.send(self, request, addr)
                longer = min(2 * wait, LONGEST_REPEAT_SECONDS)
                self._asked[_key(request)].timer = self._repeat_later(request, addr, waited + wait, longer)

        return self._loop.call_later(wait, repeat)

    def _settle(self, key: Key, response: SipResponse | None) -> None:
        asked = self._asked.pop(key)
        asked.timer.cancel()
        asked.outcome.set_result(response)


def _can_be_answered(request: SipRequest, sender: Address) -> bool:
    """Return whether a request's Via leads back to its sender.

    A host's name would be looked up on the event loop, and asyncio closes a socket at a port out of range.
    """
    try:
        place = _response_destination(SipResponse(headers=request.headers))
    except ValueError:
        return False
    return place is not None and place[0] == sender[0] and 0 < place[1] < 2**16


def _key(message: SipRequest | SipResponse) -> Key:
    branch = message.via[0].branch if message.via else None
    number, _, method = " ".join((message.get_header("cseq") or "").split()).partition(" ")
    return message.call_id, branch, number, method


def _acknowledgement(invite: SipRequest, refusal: SipResponse) -> SipRequest:
    ack = SipRequest(method="ACK", uri=invite.uri)
    for name in ("Via", "From", "To", "Call-ID", "Max-Forwards"):
        ack.headers.set_single(name, (refusal if name == "To" else invite).get_header(name) or "")
    ack.headers.set_single("CSeq", f"{_key(invite)[2]} ACK")
    return ack
