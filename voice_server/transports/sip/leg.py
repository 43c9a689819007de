"""Joins one SIP dialog to one call."""

import asyncio
import re
from contextlib import suppress

from aiosipua import Dialog, DialogState, SipRequest, SipUAC
from aiosipua.sdp import SdpMessage

from voice_server.audio.key_tones import COMMA_SECONDS, GAP_SECONDS
from voice_server.call.call import Call
from voice_server.call.inputs import HangUp, PressKeys, SetAway
from voice_server.journal.events import CALLER_HUNG_UP, LINE_LOST, TRANSFERRED
from voice_server.settings import Settings
from voice_server.tools.call_control import CallError
from voice_server.transports.call_host import RING_SECONDS, run_until_end

from .datagrams import Address, Datagrams
from .rtp_stream import KEY_CODES, RtpStream
from .terms import Descriptions, read_terms

FIRST_AUDIO_SECONDS = 4  # that the greeting waits for a sign that the other end's audio is up
NO_AUDIO_SECONDS = 60
GONE = (408, 481)  # the answers that end a dialog (RFC 3261, 12.2.1.2)
INFO_KEY = re.compile(r"(?im)^[ \t]*(?:Signal[ \t]*=[ \t]*)?(1[0-5]|[0-9A-D*#])[ \t\r]*$")


class Leg:
    dialog: Dialog

    def __init__(
        self, call: Call, settings: Settings, uac: SipUAC, datagrams: Datagrams, remote: Address
    ) -> None:
        self.call, self.remote = call, remote
        self._uac, self._datagrams = uac, datagrams
        host = datagrams.local_addr[0]
        self._audio = RtpStream(
            host,
            remote[0],
            call.push_audio,
            lambda key: call.send(PressKeys(key)),
            ports=settings.media_ports,
        )
        self._audio.on_packet = self._note_audio
        self.descriptions = Descriptions(settings.public_address or host, self._audio.port)
        self._heard_at, self._has_had_audio = 0.0, False
        self._transfer: asyncio.Future[str | None] | None = None  # why it failed, if it did
        call.send(SetAway("connecting", True))

    def agree(self, description: SdpMessage) -> None:
        self._audio.agree(terms := read_terms(description))
        self._heard_at = self.call.now()
        self.call.send(SetAway("hold", terms.on_hold))

    def answer(self, offer: SdpMessage | None) -> SdpMessage:
        """To an INVITE with no offer, it makes one, whose answer comes in the ACK."""
        if not offer:
            return self.descriptions.offer()
        self.agree(offer)
        return self.descriptions.answer(offer, read_terms(offer))

    def connect(self) -> None:
        if self._audio.terms:
            self.call.connect(self._audio.terms.codec.delay_ms, self)
        else:
            self.call.send(HangUp("The other end never described its audio."))

    async def run(self) -> None:
        try:
            await run_until_end(self.call, self._speak(), self._watch())
        finally:
            self.close()
            if self.dialog.state is DialogState.CONFIRMED:
                self._uac.send_bye(self.dialog, self.remote)

    def close(self) -> None:
        self._audio.close()
        self.note_transfer(0, "The call ended.")

    def take_info(self, request: SipRequest) -> None:
        if "dtmf" in (request.content_type or "").lower() and (found := INFO_KEY.search(request.text)):
            self.call.send(PressKeys(KEY_CODES[int(key)] if (key := found[1]).isdigit() else key))

    def take_bye(self) -> None:
        """A PBX that takes a transfer over may hang up without a word about it."""
        self.dialog.terminate()
        self.call.send(HangUp(TRANSFERRED if self._transfer else CALLER_HUNG_UP))
        self.note_transfer(200, "")

    def note_transfer(self, status: int, reason: str) -> None:
        if self._transfer and not self._transfer.done() and status // 100 != 1:
            self._transfer.set_result(None if status // 100 == 2 else f"{status or ''} {reason[:80]}".strip())

    async def send_keys(self, keys: str) -> None:
        for key in keys:
            if key == ",":
                await asyncio.sleep(COMMA_SECONDS)
            elif self._audio.terms and (key_type := self._audio.terms.key_type):
                await self._audio.send_key(key, key_type)
            else:
                body = f"Signal={key}\r\nDuration=160\r\n"
                await self._accepted(
                    self._uac.send_info(self.dialog, body, "application/dtmf-relay", self.remote)
                )
            await asyncio.sleep(GAP_SECONDS)

    async def transfer(self, destination: str) -> None:
        if self._transfer or self.dialog.state is not DialogState.CONFIRMED:
            raise CallError("The call has ended, or is being transferred already.")
        host = re.sub(r"^[^:]*:(.*@)?|[;?].*", "", self.dialog.remote_uri)
        address = destination if destination.startswith("sip:") else sip_address(destination, host)
        self._transfer = asyncio.get_running_loop().create_future()
        try:
            await self._accepted(self._uac.send_refer(self.dialog, address, self.remote))
            failure: str | None = "Nobody answered."
            with suppress(TimeoutError):
                failure = await asyncio.wait_for(self._transfer, RING_SECONDS)
            if failure:
                raise CallError(f"The transfer failed: {failure}")
        finally:
            self._transfer = None

    async def _accepted(self, request: SipRequest) -> None:
        response = await self._datagrams.outcome_of(request)
        if not response or response.status_code >= 300:
            answer = f"{response.status_code} {response.reason_phrase[:80]}" if response else "no answer"
            raise CallError(f"The other end did not accept {request.method}: {answer}.")

    def _note_audio(self) -> None:
        self._heard_at, self._has_had_audio = self.call.now(), True
        self.call.send(SetAway("connecting", False))

    async def _speak(self) -> None:
        with self.call.audio_out() as frames:
            while True:
                self._audio.send(await frames.get())

    async def _watch(self) -> None:
        """End a call whose other end has gone silent, since a BYE can be lost for good."""
        await asyncio.sleep(FIRST_AUDIO_SECONDS)
        self.call.send(SetAway("connecting", False))
        while True:
            await asyncio.sleep(1)
            if not (terms := self._audio.terms) or self.call.now() - self._heard_at < NO_AUDIO_SECONDS:
                continue
            if not terms.on_hold or not await self._answers():
                break
            self._heard_at = self.call.now()
        blocked = f"No audio came for {NO_AUDIO_SECONDS} s. Is UDP blocked?"
        self.call.send(HangUp(LINE_LOST if self._has_had_audio or terms.on_hold else blocked))

    async def _answers(self) -> bool:
        """Return whether the other end still knows this call. On hold, it need send no audio."""
        asking = self._uac._send_in_dialog(self.dialog, "OPTIONS", self.remote)
        response = await self._datagrams.outcome_of(asking)
        return response is not None and response.status_code not in GONE


def sip_address(number: str, host: str) -> str:
    return f"sip:{number.replace('#', '%23')}@{host}"
