import asyncio

import numpy as np
import pytest
from speech import VOICE, engine, spoken, transcribed, unstarted, words

from voice_server.errors import EngineError

TEXT = "The morning train runs along the river."


async def chunks_of(piper, text):
    return [chunk async for chunk in piper.speak(text, VOICE)]


def test_speech_starts_at_once_in_a_short_chunk_and_has_a_time_for_each_word():
    chunks = asyncio.run(chunks_of(engine("synthesiser", "piper"), TEXT))
    rate, ends = chunks[0].rate, [end for chunk in chunks for end in chunk.word_ends]
    assert len(chunks) > 2 and len(chunks[0].samples) < 0.25 * rate
    assert np.abs(chunks[0].samples[: rate // 100]).max() > 0.01
    assert len(ends) == len(TEXT.split()) and ends == sorted(ends)
    assert ends[-1] == pytest.approx(sum(len(chunk.samples) for chunk in chunks) / rate, abs=0.3)


def test_audio_cut_at_a_word_time_holds_just_the_words_before_it():
    audio = spoken(TEXT)
    ends = asyncio.run(chunks_of(engine("synthesiser", "piper"), TEXT))[0].word_ends
    assert words(transcribed(audio[: round(ends[2] * 16000)])) == "the morning train"


def test_chunks_join_to_the_same_samples_as_one_pass():
    voice = engine("synthesiser", "piper")._voice(VOICE)
    plan = voice.plan(TEXT)
    joined = np.concatenate([voice.vocode(plan, *span) for span in voice.chunks(plan, 10_000)])
    assert joined == pytest.approx(voice.vocode(plan, 0, plan.frames.shape[2]), abs=1e-4)


def test_parallel_requests_give_the_same_audio_as_serial_ones():
    piper, texts = engine("synthesiser", "piper"), [TEXT, "Seven green bottles.", "Is that all?"]
    spoken(TEXT)  # takes the randomness out of the voice

    async def together():
        abandoned = asyncio.create_task(chunks_of(piper, TEXT * 3))
        await asyncio.sleep(0.01)
        abandoned.cancel()
        return await asyncio.gather(*(chunks_of(piper, text) for text in texts))

    for text, chunks in zip(texts, asyncio.run(together()), strict=True):
        for ours, alone in zip(chunks, asyncio.run(chunks_of(piper, text)), strict=True):
            assert np.allclose(ours.samples, alone.samples, atol=1e-4)


@pytest.mark.parametrize("text", ["", " ", "..."])
def test_nothing_speakable_gives_no_audio(text):
    assert asyncio.run(chunks_of(engine("synthesiser", "piper"), text)) == []


@pytest.mark.parametrize("voice", ["alice", "missing.onnx"])
def test_an_unusable_voice_is_named(voice):
    with pytest.raises(EngineError, match=voice):
        unstarted("synthesiser", "piper", voice=voice)
