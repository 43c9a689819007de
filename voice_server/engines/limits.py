"""The most that any engine may give for one request, and the longest that it may take over it."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import TypeVar, cast

from voice_server.engines.protocols import Chat, Message, Piece, Speech, Thought, ToolCall, ToolSpec, Words
from voice_server.engines.read_pace import ReadPace
from voice_server.errors import ProviderError, TimedOut
from voice_server.settings import Settings

P = TypeVar("P", bound=Piece)
T = TypeVar("T")
CHARACTERS_PER_TOKEN = 8  # twice the usual, so that no reply is cut that a cap on tokens would let through
LONGEST_REPLY = 6_000  # characters, or seven minutes of speech, unless `llm_max_tokens` allows more
UNSPOKEN_CHARACTERS = 64_000  # beside those: thinking, markup and tools' arguments
PIECE_CHARACTERS, CALL_CHARACTERS = 4, 1_000  # the least that a piece and a tool call count as
SLICE, PIECES_PER_SLICE = 256, 8  # the characters and the pieces that are handled in one turn of the loop
LAG_TIMEOUTS = 6  # times `llm_timeout`: how far a model may fall behind slow speech
SLOW_SPEECH = 10  # characters a second
SURPLUS_SECONDS, SLOWEST_SPEECH = 30, 5  # audio beyond these is no reading of the text
LONGEST_THOUGHT = 500_000  # characters
LONGEST_TRANSCRIPT, FASTEST_SPEECH = 10_000, 50  # characters, and more for each second of speech


def longest_reply(max_tokens: int) -> int:
    """Return the characters after which a reply is ended, whatever writes it."""
    return max(LONGEST_REPLY, CHARACTERS_PER_TOKEN * max_tokens)


def slices(text: str) -> list[str]:
    return [text[at : at + SLICE] for at in range(0, len(text), SLICE)] or [text]


async def limited_text(pieces: AsyncGenerator[P], max_tokens: int, most_lag: float) -> AsyncGenerator[P]:
    """Pass on one response in slices, and raise if it never ends or only trickles.

    It may fall `most_lag` seconds behind slow speech. Only the time spent waiting for it counts.
    """
    clock, pace = asyncio.get_running_loop().time, ReadPace(SLICE)
    most = longest_reply(max_tokens) + UNSPOKEN_CHARACTERS
    room, lag = most, 0.0
    async with aclosing(pieces):
        while True:
            since = clock()
            try:
                async with asyncio.timeout(most_lag - lag) as deadline:
                    piece = await anext(pieces)
            except StopAsyncIteration:
                return
            except TimeoutError:
                if not deadline.expired():
                    raise
                raise TimedOut(
                    f"It wrote too slowly to be spoken, and fell behind by {most_lag:g} s."
                ) from None
            lag += clock() - since
            for part in slices(piece[: room + 1]) if isinstance(piece, str) else [piece]:
                if (room := room - _size(part)) < 0:
                    raise ProviderError(f"Its reply had not ended after {most:,} characters.", "request")
                if isinstance(part, str):
                    lag = max(lag - len(part.strip()) / SLOW_SPEECH, 0)
                elif room >= UNSPOKEN_CHARACTERS:  # a piece of a tool call, within a reply's length
                    lag = max(lag - 1 / SLOW_SPEECH, 0)
                yield cast(P, part)
                await pace.take(max(_size(part), SLICE / PIECES_PER_SLICE))


def _size(piece: Piece) -> int:
    if isinstance(piece, ToolCall):
        return max(len(piece.name) + len(piece.arguments), CALL_CHARACTERS)
    return max(len(piece) if isinstance(piece, str) else 0, PIECE_CHARACTERS)


class LimitedChat(Chat):
    """A chat whose responses go through `limited_text`. Calls read no chat in any other way."""

    def __init__(self, chat: Chat, settings: Settings) -> None:
        self._chat, self._limits = chat, (settings.llm_max_tokens, LAG_TIMEOUTS * settings.llm_timeout)

    def reply(self, messages: Sequence[Message]) -> AsyncGenerator[str]:
        return limited_text(self._chat.reply(messages), *self._limits)

    def act(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> AsyncGenerator[Piece]:
        return limited_text(self._chat.act(messages, tools), *self._limits)

    def close(self) -> None:
        self._chat.close()


async def in_seconds(parts: AsyncGenerator[T]) -> AsyncGenerator[T]:
    """Pass on a synthesiser's parts, with no more than a second of audio in any turn of the loop."""
    pace = ReadPace(1)
    async with aclosing(parts):
        async for part in parts:
            if not isinstance(part, Speech) or len(part.samples) <= part.rate:
                yield part
                seconds = len(part.samples) / part.rate if isinstance(part, Speech) else 0
                await pace.take(max(seconds, 0.05))
                continue
            for at in range(0, len(part.samples), part.rate):
                yield cast(
                    T, Speech(part.samples[at : at + part.rate], part.rate, () if at else part.word_ends)
                )
                await pace.take(1)


async def limited_speech(speech: AsyncGenerator[Speech], text: str) -> AsyncGenerator[Speech]:
    """Pass on a text's audio, and raise if there is more than any reading of it takes."""
    left = SURPLUS_SECONDS + len(text) / SLOWEST_SPEECH
    async with aclosing(in_seconds(speech)) as chunks:
        async for chunk in chunks:
            if (left := left - max(len(chunk.samples) / chunk.rate, 0.001)) < 0:
                raise TooMuchAudio
            yield chunk


class TooMuchAudio(ProviderError):
    """A synthesiser is not reading the text."""

    def __init__(self) -> None:
        super().__init__("It gives far more audio than the text can take.", "request")


def limited_words(words: Words, seconds: float) -> Words:
    """Return a transcript of `seconds` of speech, or raise if nobody could have said so much."""
    if len(words.text) > LONGEST_TRANSCRIPT + FASTEST_SPEECH * seconds:
        raise ProviderError(
            f"It gave {len(words.text):,} characters for {seconds:.0f} s of speech.", "request"
        )
    return words


def limited_thought(thought: Thought) -> Thought:
    """Return a reasoner's thought, or raise if it is too large to keep or to act on."""
    room = LONGEST_THOUGHT - len(thought.text)
    if room < 0 or sum(map(_size, thought.calls[: LONGEST_THOUGHT // CALL_CHARACTERS + 1])) > room:
        raise ThoughtTooLong
    return thought


class ThoughtTooLong(ProviderError):
    """A reasoner has not stopped writing."""

    def __init__(self) -> None:
        super().__init__(f"Its thought had not ended after {LONGEST_THOUGHT:,} characters.", "request")
