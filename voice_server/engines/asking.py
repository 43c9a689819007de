"""Puts a single question to a chat model, outside any conversation."""

import asyncio
import math
from contextlib import aclosing, closing

from voice_server.engines.limits import LimitedChat
from voice_server.engines.protocols import ChatModel
from voice_server.settings import Settings


async def answer_of(
    model: ChatModel,
    settings: Settings,
    instructions: str,
    text: str,
    *,
    seconds: float,
    enough: float = math.inf,
) -> str:
    """Return the model's answer, read until it ends or passes `enough` characters. Raises `TimeoutError`."""
    messages, answer = [{"role": "system", "content": instructions}, {"role": "user", "content": text}], ""
    with closing(LimitedChat(model.open(), settings)) as chat:
        async with asyncio.timeout(seconds), aclosing(chat.reply(messages)) as pieces:
            async for piece in pieces:
                if len(answer := answer + piece) > enough:
                    break
    return answer.strip()
