from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from voice_server.conversation.history import History
from voice_server.conversation.lines import tokens_in
from voice_server.journal.events import ReplyEnded, TurnEnded

SAID = st.tuples(st.booleans(), st.sampled_from(["a", "several more words", "é" * 300, "long " * 2000]))


def history_within(tokens):
    history = History(lambda: tokens, lambda: ["talk"])
    history.instructions = "Be brief."
    return history


def prompts_after(said):
    history, prompts = history_within(500), []
    for by_caller, text in said:
        history.read(TurnEnded(1, text, "text") if by_caller else ReplyEnded(1, text, "unheard", True))
        prompts.append(history.prompt())
    return prompts


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(SAID, max_size=40))
def test_prompts_fit_and_alternate_from_user_to_user_as_strict_templates_demand(said):
    turn = ""
    for (by_caller, text), (system, *rest) in zip(said, prompts_after(said), strict=True):
        turn = text.strip() if by_caller else turn
        assert any(turn in message["content"] for message in rest if message["role"] == "user")
        assert system == {"role": "system", "content": "Be brief."}
        assert rest[0]["role"] == rest[-1]["role"] == "user"
        assert all(a["role"] != b["role"] for a, b in pairwise(rest))
        assert tokens_in(system, *rest) <= 500 or tokens_in({"content": turn}) > 500
        assert "unheard" not in str(rest)


def test_old_turns_leave_in_large_steps_so_the_prompt_cache_mostly_hits():
    prompts = prompts_after([(index % 2 == 0, f"message number {index}") for index in range(600)])[::2]
    misses = sum(later[: len(earlier)] != earlier for earlier, later in pairwise(prompts))
    assert 0 < misses < len(prompts) / 6


def test_a_long_conversation_keeps_what_the_caller_said_about_themselves():
    history = history_within(600)
    history.read(TurnEnded(0, "Hello there. My name is Ada Byron. Nice day.", "speech"))
    for turn in range(1, 300):
        history.read(ReplyEnded(turn, "I see what you mean.", "", False))
        history.note("(A tool gave: something.)")
        history.read(TurnEnded(turn, "And then some more idle talk.", "speech"))
        prompt = history.prompt()
        assert tokens_in(*prompt) <= 600 and "My name is Ada Byron." in prompt[1]["content"]
    assert prompt[1]["content"].count("idle talk.)") == 1
