"""Whole calls with random timing, judged by the audio that reached the caller."""

import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st
from scenarios import AGENT, ALL_PIPELINES, replies

from voice_server.floor.floor import replay
from voice_server.testing import FakeChatModel, FakeSynthesiser, run, simulate

LETTERS = "abcdefghijklmnopqrstuvwxyz"
MOVES = st.tuples(
    st.sampled_from(["stop.", "okay", "what about tea?", "and", "COUGH", "TYPE"]),
    st.integers(0, 25).map(lambda tenths: tenths / 10),
)


class NeverTheSameWord(FakeChatModel):
    async def reply(self, messages):
        self.prompts.append(messages)
        number = len(self.prompts)
        await asyncio.sleep(self.delay)
        for letter in LETTERS[:6]:
            yield f"re{LETTERS[number // 26]}{LETTERS[number % 26]}{letter} "


async def converse(pipeline, synthesis_delay, moves):
    engines = {"chat_model": NeverTheSameWord(), "synthesiser": FakeSynthesiser(synthesis_delay)}
    async with simulate(AGENT, **engines, pipeline=pipeline) as caller:
        for move, pause in moves:
            if move == "TYPE":
                caller.type("typed")
            else:
                await (caller.cough(0.5) if move == "COUGH" else caller.say(move))
            await asyncio.sleep(pause)
        await asyncio.sleep(0.3)
        await caller.until("idle")
    return caller


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.sampled_from([*ALL_PIPELINES, "duplex"]), st.sampled_from([0.02, 0.5]), st.lists(MOVES, max_size=7))
def test_history_is_what_was_heard_and_no_stale_audio_plays(pipeline, synthesis_delay, moves):
    caller = run(converse(pipeline, synthesis_delay, moves))
    audible = list(dict.fromkeys(caller.heard.split()))  # a resumed reply repeats a little
    remembered = " ".join(replies(caller)).split()
    cut_short = [event.unheard.split()[0] for event in caller.events("reply_ended") if event.unheard.strip()]
    assert [word for word in audible if word not in cut_short] == remembered
    assert [word[:4] for word in audible] == sorted(word[:4] for word in audible)
    assert not caller.history or caller.history[-1]["role"] == "assistant"
    assert [(e.state, e.reason) for e in replay(caller.events())] == [
        (e.state, e.reason) for e in caller.events("floor")
    ]
