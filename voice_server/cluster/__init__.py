"""Many machines, on Ray Serve. In its config file: `import_path: voice_server.cluster:application`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from voice_server.errors import VoiceServerError, from_extra
from voice_server.server.call_limit import MOST_CALLS
from voice_server.settings import Settings, refuse_unknown

# For a cluster that this process goes on to start, as under `serve run`.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")

with from_extra("ray"):
    from ray import serve

    from voice_server.cluster.replica import Replica

__all__ = ["application"]

SPARE_REQUESTS = 8  # so that a full replica can still be asked to hang up, or for its metrics
WIND_UP_SECONDS = 60


def application(args: Mapping[str, Any]) -> serve.Application:
    """Build the Ray Serve application.

    `args` holds `agent`, the path of its file on every node, and any settings.
    """
    chosen = dict(args)
    if not (agent := chosen.pop("agent", None)):
        raise VoiceServerError("The application's args need agent: the path of the agent's file.")
    refuse_unknown(chosen)
    settings = Settings(**chosen)
    deployment = serve.deployment(
        serve.ingress()(Replica),
        name="voice-server",
        autoscaling_config={
            "min_replicas": 1,
            "max_replicas": 100,
            "policy": {"policy_function": "voice_server.cluster.autoscaling:replicas_wanted"},
        },
        max_ongoing_requests=(settings.max_calls or MOST_CALLS) + SPARE_REQUESTS,
        max_queued_requests=100,
        graceful_shutdown_timeout_s=settings.max_call_seconds + WIND_UP_SECONDS,
        ray_actor_options={"num_cpus": settings.threads or 2},
    )
    # Ray's count of a replica's room must be the replica's own. Secrets stay in each node's environment.
    sizes = {"max_calls": settings.max_calls, "threads": settings.threads or 2}
    bound: serve.Application = deployment.bind(str(Path(agent).absolute()), chosen | sizes)
    return bound
