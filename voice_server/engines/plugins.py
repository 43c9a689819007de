"""Finds engines and pipelines by entry point: a user's own plug in exactly as the built-in ones do."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from voice_server.errors import VoiceServerError


@cache
def installed(kind: str) -> dict[str, EntryPoint]:
    points = entry_points(group=f"voice_server.{kind.replace(' ', '_')}s")
    return {point.name.lower(): point for point in sorted(points, key=lambda point: point.name)}


def load_plugin(kind: str, name: str) -> Any:
    if not (point := installed(kind).get(name.lower())):
        raise VoiceServerError(
            f"There is no {kind} named {name!r}. Choose from: {', '.join(installed(kind))}."
        )
    try:
        return point.load()
    except ImportError as error:
        raise VoiceServerError(f"The {kind} {name!r} cannot be loaded: {error}.") from error
