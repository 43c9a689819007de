"""Turns a description into a point on the screen, with a model that is made for it."""

import re
from dataclasses import dataclass, field

from voice_server.computer.pictures import resized
from voice_server.computer.screen import SIZE, Point, Refused
from voice_server.engines.entries import with_pictures
from voice_server.hosts import http_client, is_http
from voice_server.tools.threads import in_thread

SECONDS = 60
QUESTION = "Give the point to click for this, as (x, y), or say that it is not there: {}"
PAIR = re.compile(r"(-?\d+(?:\.\d+)?)[\"']?\s*[,\s]\s*(?:[\"']?y[\"']?\s*[:=]\s*[\"']?)?(-?\d+(?:\.\d+)?)")


@dataclass(frozen=True)
class Grounding:
    """An OpenAI-compatible endpoint that finds a described element in a screenshot.

    Args:
        size: The width and height that screenshots are scaled to for it.
        scale: If it answers from 0 to 1 or to 1000, and not in those pixels, that number.
    """

    url: str
    model: str = "default"
    api_key: str | None = field(default=None, repr=False)
    size: tuple[int, int] = SIZE
    scale: float | None = None

    def __post_init__(self) -> None:
        if not is_http(self.url):
            raise ValueError(f"Grounding: url must be an http or https address, not {self.url!r}")
        if min(*self.size, 1 if self.scale is None else self.scale) <= 0:
            raise ValueError("Grounding: size and scale must be above 0")


async def locate(grounding: Grounding, description: str, jpeg: bytes) -> Point:
    """Return the point of the screenshot that fits the description, or raise `Refused`."""
    picture = await in_thread(lambda: resized(jpeg, grounding.size))
    message = {"role": "user", "content": with_pictures(QUESTION.format(description), [picture])}
    body = {"model": grounding.model, "messages": [message], "max_tokens": 100, "temperature": 0}
    headers = {"Authorization": f"Bearer {grounding.api_key}"} if grounding.api_key else {}
    try:
        async with http_client(grounding.url, headers) as http:
            reply = await http.post(
                f"{grounding.url.rstrip('/')}/chat/completions", json=body, timeout=SECONDS
            )
        answer = str(reply.raise_for_status().json()["choices"][0]["message"]["content"])
    except Exception as error:
        raise Refused(f"The grounding model failed ({type(error).__name__}).") from None
    width, height = (grounding.scale, grounding.scale) if grounding.scale else grounding.size
    if not (pair := PAIR.search(answer)) or not (
        0 <= float(pair[1]) < width and 0 <= float(pair[2]) < height
    ):
        raise Refused(f"{description} was not found on the screen.")
    return float(pair[1]) * SIZE[0] / width, float(pair[2]) * SIZE[1] / height
