"""The routes that place a WebRTC call, reconnect to it, and read or steer any call."""

import asyncio
import re
from typing import Annotated
from weakref import WeakKeyDictionary

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse

from voice_server.call.call import Call
from voice_server.call.inputs import ShowPicture, refusal_of
from voice_server.call.numbers import NUMBER, plain_number
from voice_server.errors import BadRequest
from voice_server.journal.events import OutsideEvent
from voice_server.json_input import MAX_MESSAGE_BYTES
from voice_server.server.auth import Auth
from voice_server.server.call_manager import CallManager
from voice_server.server.image_uploads import ImageUploads
from voice_server.server.journal_reader import JournalReader, no_such_call
from voice_server.server.placement import MISDIRECTED
from voice_server.server.requests import RESUME_HEADER, body_of, key_in, location, offer_in
from voice_server.transports.client_inputs import ClientInputs
from voice_server.transports.webrtc.calls import WebCalls

CALL_ID = re.compile("[0-9a-f]{32}")
STORING_SECONDS = 0.5  # from a call's answer until the store has it


def call_routes(call_manager: CallManager, auth: Auth) -> APIRouter:
    routes, web_calls = APIRouter(prefix="/calls"), WebCalls(call_manager)
    for_callers, for_makers = [Depends(auth.callers)], [Depends(auth.makers)]
    inputs, images = WeakKeyDictionary[Call, ClientInputs](), ImageUploads()
    journals = JournalReader(call_manager)

    async def require_known(call_id: str) -> None:
        """Raise a 404 for an unknown call. One that another server has only just answered is waited for."""
        archive = call_manager.ready().archive
        if call_id in call_manager.unreported_ids() or await archive.has(call_id):
            return
        if CALL_ID.fullmatch(call_id):
            await asyncio.sleep(STORING_SECONDS)
        if not await archive.has(call_id):
            raise no_such_call(call_id)

    async def live(call_id: str) -> Call:
        if call := call_manager.live(call_id):
            return call
        await require_known(call_id)
        if await call_manager.presence.is_elsewhere(call_id):
            raise HTTPException(MISDIRECTED, "The call is live on another server. Send this to that one.")
        raise HTTPException(409, "The call has ended.")

    @routes.post("", dependencies=for_callers)
    async def start(request: Request, pipeline: str | None = None, to: str = "") -> Response:
        await auth.count_offer(request)
        if (to := plain_number(to)) and not NUMBER.fullmatch(to):
            raise BadRequest('"to" must be a phone number.')
        offer, key = await offer_in(request), key_in(request, RESUME_HEADER)
        async with auth.admitted(request, "webrtc", pipeline, to or None) as call:
            with call_manager.offers.answering(call, request):
                answer = await web_calls.answer(call, offer, key)
        return Response(answer, 201, location(request, f"/calls/{call.id}"), "application/sdp")

    @routes.put("/{call_id}", dependencies=for_makers)
    async def resume(call_id: str, request: Request, seen: Annotated[int, Query(ge=0)] = 0) -> Response:
        await auth.count_offer(request)
        offer, key = await offer_in(request), key_in(request, RESUME_HEADER)
        await live(call_id)
        if not key or not (answer := await web_calls.resume(call_id, offer, key, seen)):
            raise HTTPException(403, f"That needs the {RESUME_HEADER} that the call was placed with.")
        return Response(answer, media_type="application/sdp")

    @routes.delete("/{call_id}", dependencies=for_makers)
    async def hang_up(call_id: str) -> Response:
        if not call_manager.hang_up(call_id):
            await require_known(call_id)
            await call_manager.presence.hang_up(call_id)
        return Response(status_code=204)

    @routes.get("/{call_id}/events", dependencies=for_makers)
    async def read_events(call_id: str, request: Request, seen: Annotated[int, Query(ge=0)] = 0) -> Response:
        pages = await journals.pages(call_id, seen, for_caller=not await auth.may_read_everything(request))
        return StreamingResponse(pages, media_type="application/x-ndjson")

    @routes.get("/{call_id}/tasks/{task_id}/screen", dependencies=for_makers)
    async def screen(call_id: str, task_id: str) -> Response:
        task_manager = call_manager.live(call_id) and call_manager.ready().task_manager
        if not (jpeg := task_manager and task_manager.screen_of(task_id, call_id)):
            raise HTTPException(404, "That task shows no screen.")
        return Response(jpeg, headers={"Cache-Control": "no-store"}, media_type="image/jpeg")

    @routes.post("/{call_id}/events", dependencies=for_makers)
    async def send_event(call_id: str, request: Request) -> Response:
        message = await body_of(request, MAX_MESSAGE_BYTES)
        call = await live(call_id)
        command = inputs.setdefault(call, ClientInputs()).read(message)
        if isinstance(command, OutsideEvent) and not await auth.is_back_end(request):
            raise HTTPException(403, refusal_of(command))
        assert command
        call.send(command)
        return Response(status_code=202)

    @routes.post("/{call_id}/images", dependencies=for_makers)
    async def send_image(call_id: str, request: Request) -> Response:
        picture = await images.picture_in(request, await live(call_id))
        (await live(call_id)).send(ShowPicture(picture))
        return Response(status_code=202)

    return routes
