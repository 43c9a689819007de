"""Posts the results that no caller is there to hear."""

import logging
from typing import Any

import httpx2

from voice_server.store.records import TaskRecord

log = logging.getLogger("voice_server")
TIMEOUT_SECONDS = 10


def summary(task: TaskRecord) -> dict[str, Any]:
    names = ("id", "request", "status", "result", "caller", "call_id", "created", "finished")
    return {name: getattr(task, name) for name in names}


def post_result(url: str, task: TaskRecord) -> bool:
    """Blocks. It may arrive twice, if the answer to it is lost, so the task's id is its key."""
    local = httpx2.URL(url).host in ("127.0.0.1", "localhost", "::1")  # never through a proxy
    request = {"json": summary(task), "headers": {"Idempotency-Key": task.id}}
    try:
        with httpx2.stream("POST", url, **request, timeout=TIMEOUT_SECONDS, trust_env=not local) as response:  # type: ignore[arg-type]
            if response.is_success:
                return True
            cause = f"it answered {response.status_code}"
    except (httpx2.HTTPError, UnicodeError) as error:
        cause = type(error).__name__  # its text may quote the address, and a secret in that
    log.warning("The result_webhook did not take a result, and will be tried again: %s.", cause)
    return False
