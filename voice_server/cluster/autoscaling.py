"""Ray Serve's autoscaling policy, which follows the calls and the limit that each replica reports."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ray.serve.config import AutoscalingContext

BUSY_SHARE = 0.7  # of the replicas' limits, at which Ray adds another


def replicas_wanted(context: "AutoscalingContext") -> tuple[float, dict[str, Any]]:
    """Return the number of replicas at which the live calls would fill `BUSY_SHARE` of their limits."""
    reported = context.aggregated_metrics or {}
    limits = [limit for limit in reported.get("limit", {}).values() if limit]
    if not limits:  # none has reported yet
        return context.target_num_replicas, {}
    calls = sum(reported.get("calls", {}).values())
    return calls / (BUSY_SHARE * sum(limits) / len(limits)), {}
