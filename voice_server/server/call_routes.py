"""The routes that place a WebRTC call, reconnect to it, and read or steer any call."""

from typing import Annotated
from weakref import WeakKeyDictionary

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response

from voice_server.call.call import Call
from voice_server.call.inputs import HangUp, parse_input, refusal_of
from voice_server.call.numbers import NUMBER, plain_number
from voice_server.errors import BadRequest
from voice_server.journal.events import CALLER_HUNG_UP, OutsideEvent
from voice_server.json_input import MAX_MESSAGE_BYTES
from voice_server.server.auth import Auth
from voice_server.server.call_manager import CallManager
from voice_server.server.requests import RESUME_HEADER, body_of, key_in, location, offer_in
from voice_server.transports.sockets import EventRateLimit
from voice_server.transports.webrtc.calls import WebCalls


def call_routes(call_manager: CallManager, auth: Auth) -> APIRouter:
    routes, web_calls = APIRouter(prefix="/calls"), WebCalls(call_manager)
    for_callers, for_makers = [Depends(auth.callers)], [Depends(auth.makers)]
    allowances = WeakKeyDictionary[Call, EventRateLimit]()

    async def journal_of(call_id: str, seen: int = 0) -> list[str]:
        if (journal := await call_manager.journal(call_id, seen)) is None:
            raise HTTPException(404, f"There is no call {call_id[:64]!r}.")
        return journal

    async def ended(call_id: str) -> HTTPException:
        await journal_of(call_id)
        return HTTPException(409, "The call has ended.")

    @routes.post("", dependencies=for_callers)
    async def start(request: Request, pipeline: str | None = None, to: str = "") -> Response:
        await auth.count_offer(request)
        if (to := plain_number(to)) and not NUMBER.fullmatch(to):
            raise BadRequest('"to" must be a phone number.')
        offer, key = await offer_in(request), key_in(request, RESUME_HEADER)
        async with auth.admitted(request, "webrtc", pipeline, to or None) as call:
            answer = await web_calls.answer(call, offer, key)
        return Response(answer, 201, location(request, f"/calls/{call.id}"), "application/sdp")

    @routes.put("/{call_id}", dependencies=for_makers)
    async def resume(call_id: str, request: Request, seen: Annotated[int, Query(ge=0)] = 0) -> Response:
        await auth.count_offer(request)
        offer, key = await offer_in(request), key_in(request, RESUME_HEADER)
        if not call_manager.live(call_id):
            raise await ended(call_id)
        if not key or not (answer := await web_calls.resume(call_id, offer, key, seen)):
            raise HTTPException(403, f"That needs the {RESUME_HEADER} that the call was placed with.")
        return Response(answer, media_type="application/sdp")

    @routes.delete("/{call_id}", dependencies=for_makers)
    async def hang_up(call_id: str) -> Response:
        if call := call_manager.live(call_id):
            call.send(HangUp(CALLER_HUNG_UP))
        else:
            await journal_of(call_id)
        return Response(status_code=204)

    @routes.get("/{call_id}/events", dependencies=for_makers)
    async def read_events(call_id: str, seen: Annotated[int, Query(ge=0)] = 0) -> Response:
        lines = "".join(f"{event}\n" for event in await journal_of(call_id, seen))
        return Response(lines, media_type="application/x-ndjson")

    @routes.get("/{call_id}/tasks/{task_id}/screen", dependencies=for_makers)
    async def screen(call_id: str, task_id: str) -> Response:
        task_manager = call_manager.live(call_id) and call_manager.ready().task_manager
        if not (jpeg := task_manager and task_manager.screen_of(task_id, call_id)):
            raise HTTPException(404, "That task shows no screen.")
        return Response(jpeg, headers={"Cache-Control": "no-store"}, media_type="image/jpeg")

    @routes.post("/{call_id}/events", dependencies=for_makers)
    async def send_event(call_id: str, request: Request) -> Response:
        message = await body_of(request, MAX_MESSAGE_BYTES)
        if not (call := call_manager.live(call_id)):
            raise await ended(call_id)
        if isinstance(command := parse_input(message), OutsideEvent) and not await auth.is_back_end(request):
            raise HTTPException(403, refusal_of(command))
        if not allowances.setdefault(call, EventRateLimit()).take(message):
            raise HTTPException(429, "This call has been sent too many events.", {"Retry-After": "1"})
        call.send(command)
        return Response(status_code=202)

    return routes
