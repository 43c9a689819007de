"""The routes that start, read and cancel tasks that have no call."""

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from voice_server.call.inputs import checked_text
from voice_server.call_info import CallInfo
from voice_server.errors import Unavailable
from voice_server.json_input import MAX_MESSAGE_BYTES, parse_object
from voice_server.server.auth import Auth
from voice_server.server.call_manager import CallManager
from voice_server.server.requests import body_of, caller_in, location, metadata_in, require_type
from voice_server.tasks.delivery import summary
from voice_server.tasks.manager import TaskManager


def task_routes(call_manager: CallManager, auth: Auth) -> APIRouter:
    routes = APIRouter(prefix="/tasks", dependencies=[Depends(auth.operators)])

    def task_manager() -> TaskManager:
        if not (found := call_manager.ready().task_manager):
            raise HTTPException(404, "This agent has no tools, so it takes no tasks.")
        return found

    @routes.post("")
    async def start(request: Request) -> Response:
        require_type(request, "application/json", "a task")
        fields = parse_object(await body_of(request, MAX_MESSAGE_BYTES), "task")
        text, caller = checked_text(fields.get("text")), caller_in(fields)
        backend, info = (
            call_manager.accepting(),
            CallInfo("task", caller=caller, metadata=metadata_in(fields)),
        )
        agent = await backend.agent_for(info)
        if task_manager().unattended >= (most := call_manager.settings.max_tasks):
            raise Unavailable(f"The server is at its limit of {most} tasks with no call (max_tasks).")
        task = task_manager().start(text, caller=caller, origin=backend.origin_of(agent, info))
        if not await task.accepted():
            task.refuse()
            task.close("stale")  # this answer is all that is said of it
            raise Unavailable("The task was not started, since it could not be stored.")
        return JSONResponse(summary(task.record), 202, location(request, f"/tasks/{task.id}"))

    @routes.get("/{task_id}")
    async def read(task_id: str) -> Response:
        if not (record := await task_manager().ledger.task(task_id)):
            raise HTTPException(404, f"There is no task {task_id[:64]!r}.")
        return JSONResponse(summary(record))

    @routes.delete("/{task_id}")
    async def cancel(task_id: str) -> Response:
        await read(task_id)
        await call_manager.presence.cancel_task(task_id)
        return Response(status_code=204)

    return routes
