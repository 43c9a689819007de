"""Makes a reply of an audio model's own sound and words."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from voice_server.audio.frames import AGENT_RATE
from voice_server.audio.utterance import Utterance
from voice_server.call.call import Call
from voice_server.engines.protocols import Speech, Thought, ToolCall
from voice_server.errors import EngineError
from voice_server.journal.events import Span

from .audio_models.upstream import Part

SAMPLES_PER_LETTER = AGENT_RATE // 18  # of quick speech


async def relay(call: Call, utterance: Utterance, parts: AsyncGenerator[Part]) -> Thought | None:
    """None if the model failed before it made a sound, and then the utterance is as it was."""
    since, calls = call.journal.now(), list[ToolCall]()
    try:
        async with aclosing(parts):
            async for part in parts:
                if isinstance(part, ToolCall):
                    calls.append(part)
                elif isinstance(part, Speech):
                    if len(part.samples) and not utterance.length:
                        call.journal.record(Span("audio_model", since, reply=utterance.reply))
                    utterance.add_audio(part.samples)
                elif part.strip() or utterance.words:
                    _add_words(utterance, part)
    except EngineError:  # the upstream reports it
        if not utterance.length:
            del utterance.words[:], utterance.word_ends[:]
            return None
    utterance.word_ends[:] = [min(end, utterance.length) for end in utterance.word_ends]
    return Thought("".join(utterance.words), calls)


def _add_words(utterance: Utterance, words: str) -> None:
    """A transcript has no times. It comes with its sound, or ahead of it, and then its length tells."""
    before = utterance.word_ends[-1] if utterance.word_ends else 0
    utterance.words.append(words if utterance.words else words.lstrip())
    utterance.word_ends.append(max(utterance.length, before + SAMPLES_PER_LETTER * len(words)))
