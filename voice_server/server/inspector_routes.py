"""The routes that the inspector reads, for operators only: calls, timelines and recordings."""

import asyncio
import json
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from fastapi.responses import FileResponse, JSONResponse

from voice_server.journal.reading import read_journal
from voice_server.profiler.timeline import timeline_of
from voice_server.server.auth import Auth
from voice_server.server.call_manager import CallManager
from voice_server.store.recordings import recording_path


def inspector_routes(call_manager: CallManager, auth: Auth) -> APIRouter:
    routes = APIRouter(prefix="/calls", dependencies=[Depends(auth.operators)])
    data_dir = call_manager.settings.data_dir

    @routes.get("")
    async def list_calls(limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> Response:
        calls = await call_manager.ready().archive.calls(limit)
        live = set((await call_manager.server_status()).live)
        return JSONResponse([vars(call) | {"live": call.id in live} for call in calls])

    @routes.get("/{call_id}/timeline")
    async def timeline(call_id: str) -> Response:
        call = call_manager.live(call_id)
        in_memory, stored = (
            (list(call.journal.events), None) if call else (None, await call_manager.journal(call_id))
        )
        if not in_memory and not stored:
            raise HTTPException(404, f"There is no call {call_id[:64]!r}.")

        def draw() -> str:
            state = {"live": bool(call), "recorded": recording_path(data_dir, call_id).is_file()}
            return json.dumps(timeline_of(call_id, in_memory or read_journal(stored or ())[0]) | state)

        return Response(await asyncio.to_thread(draw), media_type="application/json")

    @routes.get("/{call_id}/recording")
    async def recording(call_id: str) -> Response:
        # Other applications may keep their recordings in the same folder.
        if not (
            await call_manager.journal(call_id) and (path := recording_path(data_dir, call_id)).is_file()
        ):
            raise HTTPException(404, "That call has no recording. They are made with --record true.")
        return FileResponse(path, media_type="audio/wav", headers={"Cache-Control": "no-store"})

    return routes
