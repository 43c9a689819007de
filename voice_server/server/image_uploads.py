"""Reads and decodes the images that callers post, within limits on the work that they cause."""

import asyncio
from weakref import WeakKeyDictionary

from fastapi import Request

from voice_server.call.call import Call
from voice_server.errors import BadRequest, TooFrequent
from voice_server.pictures import MOST_BYTES, Picture, read_picture
from voice_server.server.requests import body_of
from voice_server.token_bucket import TokenBucket

PER_MINUTE, BURST = 30, 10
DECODED_AT_ONCE = 2  # in a process; the largest picture takes some hundreds of megabytes


class ImageUploads:
    """Takes each call's images one at a time, in order. Those that are refused count towards its rate too."""

    def __init__(self) -> None:
        self._calls = WeakKeyDictionary[Call, tuple[TokenBucket, asyncio.Lock]]()
        self._decoding = asyncio.Semaphore(DECODED_AT_ONCE)

    async def picture_in(self, request: Request, call: Call) -> Picture:
        allowance, turn = self._calls.setdefault(call, (TokenBucket(PER_MINUTE / 60, BURST), asyncio.Lock()))
        if not allowance.spend():
            raise TooFrequent(f"A call takes {PER_MINUTE} images a minute, after a burst of {BURST}.")
        async with turn:
            content = await body_of(request, MOST_BYTES)
            async with self._decoding:
                try:
                    return await asyncio.to_thread(read_picture, content)
                except ValueError as error:
                    raise BadRequest(str(error)) from None
