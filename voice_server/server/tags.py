"""Tags name the workers or replicas of a server. The id of a call starts with the tag of its process."""

import re
import secrets

from starlette.types import Scope

from voice_server.store.ledger import Ledger

TAG_LENGTH = 8
TAG = f"([0-9a-f]{{{TAG_LENGTH}}})"
IN_PATH = re.compile(rf"/(?:calls|live/sessions|twilio/stream)/{TAG}")
IN_QUERY = re.compile(rf"(?:^|&)(?:call_id|attempt)={TAG}")
TASK = re.compile(r"/tasks/([0-9a-f]{32})$")


def new_tag() -> str:
    return secrets.token_hex(TAG_LENGTH // 2)


async def tag_in(scope: Scope, ledger: Ledger | None) -> str | None:
    """Return the tag of the process that holds the call or task that a request is about, if there is one."""
    if ledger and scope.get("method") == "DELETE" and (task := TASK.search(scope["path"])):
        holder = await ledger.holder_of(task[1])  # it changes when a process dies
        return holder and holder[:TAG_LENGTH]
    found = IN_PATH.search(scope["path"]) or IN_QUERY.search(scope["query_string"].decode("latin-1"))
    return found[1] if found else None
