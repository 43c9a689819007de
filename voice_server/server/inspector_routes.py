"""The routes that the inspector reads, for operators only: calls, timelines and recordings."""

from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from fastapi.responses import FileResponse, JSONResponse

from voice_server.server.auth import Auth
from voice_server.server.call_manager import CallManager
from voice_server.server.journal_reader import Timelines, no_such_call
from voice_server.store.recordings import recording_path


def inspector_routes(call_manager: CallManager, auth: Auth) -> APIRouter:
    routes = APIRouter(prefix="/calls", dependencies=[Depends(auth.operators)])
    data_dir, timelines = call_manager.settings.data_dir, Timelines(call_manager)

    @routes.get("")
    async def list_calls(limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> Response:
        calls = await call_manager.ready().archive.calls(limit)
        live = set((await call_manager.server_status()).live)
        live.update(
            call.id for call in calls if not call.seconds and call_manager.presence.seems_live(call.id)
        )
        return JSONResponse([vars(call) | {"live": call.id in live} for call in calls])

    @routes.get("/{call_id}/timeline")
    async def timeline(call_id: str) -> Response:
        if not (call_manager.held(call_id) or await call_manager.ready().archive.has(call_id)):
            raise no_such_call(call_id)
        live = bool(call_manager.live(call_id)) or call_manager.presence.seems_live(call_id)
        state = {"live": live, "recorded": recording_path(data_dir, call_id).is_file()}
        return Response(await timelines.json_of(call_id, state), media_type="application/json")

    @routes.get("/{call_id}/recording")
    async def recording(call_id: str) -> Response:
        # Other applications may keep their recordings in the same folder.
        is_ours = call_manager.held(call_id) or await call_manager.ready().archive.has(call_id)
        if not (is_ours and (path := recording_path(data_dir, call_id)).is_file()):
            raise HTTPException(404, "That call has no recording. They are made with --record true.")
        return FileResponse(path, media_type="audio/wav", headers={"Cache-Control": "no-store"})

    return routes
