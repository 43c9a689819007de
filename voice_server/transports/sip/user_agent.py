"""Extends aiosipua's user agent to pass each request to the leg that it belongs to."""

import logging

from aiosipua import IncomingCall, SipRequest, SipResponse, SipUAC, SipUAS, parse_sdp
from aiosipua.dialog import dialog_matches
from aiosipua.headers import stringify_uri

from voice_server.call.inputs import HangUp
from voice_server.errors import BadRequest

from .datagrams import Address, Datagrams
from .leg import Leg

log = logging.getLogger("voice_server")
NAME = "voice-server"


class UserAgent(SipUAS):
    """A SIP user agent that keeps the legs of its calls by Call-ID."""

    uac: SipUAC

    def __init__(self, datagrams: Datagrams, advertised: Address) -> None:
        uac = SipUAC(datagrams, advertised_addr=advertised)
        super().__init__(datagrams, user_agent=NAME, uac=uac, advertised_addr=advertised)
        self.legs: dict[str | None, Leg] = {}
        self._datagrams = datagrams
        self._handlers["INFO"] = self._on_info
        self.on_reinvite, self.on_ack_timeout = self._on_reinvite, self._on_no_ack
        self.on_bye, self.on_transfer_progress = self._on_bye, self._on_transfer_progress

    def forget(self, call_id: str) -> None:
        self.legs.pop(call_id, None)
        self.uac.remove_call(call_id)
        if incoming := self._calls.pop(call_id, None):
            incoming._stop_retransmissions()
            self._remove_invite_transaction(incoming.invite)

    def _on_message(self, msg: SipRequest | SipResponse, addr: Address) -> None:
        try:
            if not self._datagrams.should_handle(msg, addr):
                return
            if isinstance(msg, SipResponse):
                self._learn_route(msg)
            elif msg.method == "INVITE" and msg.to_addr and msg.to_addr.tag and msg.call_id not in self.legs:
                self._datagrams.respond(msg, 481)
                return
            elif msg.method == "CANCEL" and msg.call_id in self.legs:  # too late: it has been answered
                self._datagrams.respond(msg, 200)
                return
            super()._on_message(msg, addr)
            if isinstance(msg, SipRequest) and msg.method == "ACK":
                self._on_ack(msg)
        except (ValueError, IndexError) as error:  # headers and bodies are parsed when they are used
            log.debug("A SIP message from %s is malformed: %s", addr[0], error)
            if isinstance(msg, SipRequest) and msg.method != "ACK":
                self._send_error(msg, 400, "Bad Request")

    def _learn_route(self, response: SipResponse) -> None:
        """Take an outgoing dialog's target and route from its 2xx response.

        aiosipua would otherwise send the ACK and the BYE to the address that was dialled, past any proxy.
        """
        outgoing = self.uac.get_call(response.call_id or "")
        if outgoing and not outgoing.sdp_answer and response.status_code // 100 == 2 and response.contact:
            dialog = outgoing.dialog
            dialog.remote_tag = (response.to_addr and response.to_addr.tag) or ""
            dialog.remote_target = stringify_uri(response.contact[0].uri)
            dialog.route_set = response.headers.get("record-route")[::-1]

    def _leg_of(self, request: SipRequest) -> Leg | None:
        leg = self.legs.get(request.call_id)
        return leg if leg and dialog_matches(leg.dialog, request) else None

    def _on_ack(self, ack: SipRequest) -> None:
        if leg := self._leg_of(ack):
            try:
                if ack.body:
                    leg.agree(parse_sdp(ack.text))
            except (BadRequest, ValueError) as error:
                leg.call.send(HangUp(f"The other end's audio cannot be used. {error}"))
            leg.connect()

    def _on_info(self, request: SipRequest, addr: Address) -> None:
        if leg := self._leg_of(request):
            leg.take_info(request)
        self._datagrams.respond(request, 200 if leg else 481)

    def _on_reinvite(self, incoming: IncomingCall) -> None:
        try:
            offer = incoming.sdp_offer if incoming.invite.body else None
            incoming.accept(self.legs[incoming.call_id].answer(offer))
        except BadRequest:
            self._datagrams.respond(incoming.invite, 488)  # the call goes on as it was

    def _on_no_ack(self, incoming: IncomingCall) -> None:
        if leg := self.legs.get(incoming.call_id):
            leg.call.send(HangUp("The other end never confirmed the call. Check public_address."))

    def _on_bye(self, incoming: IncomingCall, request: SipRequest) -> None:
        if leg := self.legs.get(incoming.call_id):
            leg.take_bye()

    def _on_transfer_progress(self, call_id: str, status: int, reason: str) -> None:
        if leg := self.legs.get(call_id):
            leg.note_transfer(status, reason)
