"""Decides which caller a task, timer or folder belongs to, and so who may reach it in a later call."""

import hashlib
import json

from voice_server.store.records import UNCLAIMED, Origin, TaskRecord, TimerRecord, metadata_of

PHONE_TRANSPORTS = ("sip", "twilio")  # a number can be forged, and anyone may pick up


def is_proved(origin: Origin) -> bool:
    """Return whether the caller is known to be who their id says."""
    return bool(origin.get("vouched")) or origin.get("call", {}).get("transport") not in PHONE_TRANSPORTS


def belongs_to(record: TaskRecord | TimerRecord, caller: str | None, origin: Origin) -> bool:
    """Return whether a task or timer was made, in any call, for this caller of this business."""
    is_theirs = bool(caller) and record.caller == caller and is_proved(origin)
    return is_theirs and UNCLAIMED not in record.origin and _same_business(record.origin, origin)


def caller_key(stored_caller: str, origin: Origin) -> str:
    """Return a digest that identifies one caller of one business."""
    owner = json.dumps([stored_caller, origin.get("scope", ""), metadata_of(origin)], sort_keys=True)
    return hashlib.sha256(owner.encode()).hexdigest()


def _same_business(one: Origin, other: Origin) -> bool:
    """Return whether two origins have the same scope and tenant.

    Metadata may choose the tenant. So may a missing key, and that then shows in the instructions.
    """
    ours, theirs = metadata_of(one), metadata_of(other)
    agree = ours | theirs == theirs | ours in (ours, theirs)  # one only adds keys to the other
    same_agent = one.get("instructions") == other.get("instructions")
    return one.get("scope", "") == other.get("scope", "") and (ours == theirs or (agree and same_agent))
