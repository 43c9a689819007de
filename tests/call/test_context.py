"""What reaches the models when their context is short, on the virtual clock."""

import asyncio
from datetime import date

import pytest
from scenarios import AGENT, virtual
from tooled import LOOK_UP, Shop, statuses

from voice_server import Agent, tool
from voice_server.engines.fallback import ChatModelPair, ReasonerPair
from voice_server.engines.protocols import Thought, ToolCall
from voice_server.errors import VoiceServerError
from voice_server.tasks.trajectory import Trajectory, event, tokens_in
from voice_server.testing import FakeChatModel, FakeReasoner, simulate
from voice_server.testing.reasoning import check_pairing

TURN = "I'd like a table for four on Friday at seven, by the window if you can"
LONG = "Always be kind to every guest who rings. " * 200  # 1,600 words


def sized(model, tokens):
    model.context_tokens = tokens
    return model


def size_of(prompt):
    return sum(len(message["content"] or "") for message in prompt) // 3


class Down(FakeReasoner):
    async def think(self, entries, tools):
        raise OSError("refused")


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (
            {"llm_context_tokens": 2048},
            r"3,\d\d\d tokens.*chat model has a context of 2,048.*llm_context_tokens",
        ),
        (
            {"chat_model": ChatModelPair(sized(FakeChatModel(), 8000), sized(FakeChatModel(), 2048), 5)},
            "chat model's fallback has a context of 2,048",
        ),
        (
            {"llm_context_tokens": 8000, "reasoner": sized(FakeReasoner(), 3072)},
            "instructions and tools.*reasoner has a context of 3,072.*reasoner_context_tokens",
        ),
        (
            {"llm_context_tokens": 8000, "reasoner": ReasonerPair(Down(), sized(FakeReasoner(), 3072), 9)},
            "reasoner's fallback has a context of 3,072",
        ),
    ],
)
@virtual
async def test_instructions_that_do_not_fit_are_an_error_at_start(options, named):
    with pytest.raises(VoiceServerError, match=named):
        async with simulate(Agent(LONG, tools=Shop().agent.tools), **options):
            pass


@virtual
async def test_the_reasoners_tools_count_against_its_context():
    def wordy() -> str:
        return ""

    wordy.__doc__ = LONG
    with pytest.raises(VoiceServerError, match="reasoner_context_tokens"):
        async with simulate(Agent("Be brief.", tools=[tool(wordy)]), reasoner=sized(FakeReasoner(), 3072)):
            pass


@virtual
async def test_an_engine_that_subclasses_no_protocol_and_names_no_size_keeps_working():
    def bare(fake, *names):
        return type("Own", (), {name: getattr(fake, name) for name in ("files", "start", "aclose", *names)})()

    chat = bare(FakeChatModel(), "small", "open", "calls_tools")
    reasoner = bare(FakeReasoner([LOOK_UP]), "small", "context_tokens", "ready", "think", "prefill")
    async with Shop(seconds=1).call(chat_model=chat, reasoner=reasoner) as caller:
        assert await caller.ask("hello") == "Very well."
        await caller.say("where is my order")
        assert "Tuesday" in await caller.wait()


@virtual
async def test_a_turn_that_cannot_fit_is_a_failure_and_the_call_goes_on(caplog):
    async with simulate(AGENT, chat_model=(model := FakeChatModel()), llm_context_tokens=600) as caller:
        assert "sorry" in (await caller.ask(f"{TURN}. " * 40, typed=True)).lower()
        assert not model.prompts and caller.events("error") and "llm_context_tokens" in caplog.text
        assert await caller.ask(TURN, typed=True) == "Very well."
        assert model.prompts[0][-1]["content"].endswith(f" {TURN}")


@virtual
async def test_a_long_note_gives_way_to_the_turn():
    async with simulate(AGENT, chat_model=FakeChatModel(), llm_context_tokens=600) as caller:
        await caller.say(TURN.lower())
        while not caller.events("turn_ended"):
            await asyncio.sleep(0.01)
        caller._call.history.note(f"({LONG})")
        prompt = caller._call.history.prompt()
    assert prompt[-1]["content"].startswith(TURN.lower()) and size_of(prompt) <= 400


@pytest.mark.parametrize("repeats", [1, 19])
@virtual
async def test_passages_displace_old_turns_and_never_the_new_one(repeats):
    from voice_server.conversation.prompt_budget import fitted_prompt
    from voice_server.conversation.prompt_notes import with_notes
    from voice_server.conversation.retriever import Findings
    from voice_server.documents.search import Passage

    old = [{"role": role, "content": TURN} for role in ("user", "assistant")] * 8
    prompt = [{"role": "system", "content": "Be brief."}, *old, {"role": "user", "content": TURN * repeats}]
    passages = [Passage("a.md", "Tables", "Window tables seat four. " * 40)]
    sent = fitted_prompt(with_notes(prompt, [Findings(TURN, passages).note]), (), 600)
    assert sent[-1]["content"].startswith(TURN * repeats) and size_of(sent) <= 600
    assert ("Window tables" in sent[-1]["content"]) == (repeats == 1) and sent[1]["role"] == "user"


@virtual
async def test_a_smaller_fallback_gets_the_newest_turns_and_the_first_model_forgets_nothing():
    first, second = sized(FakeChatModel(), 8000), sized(FakeChatModel(), 600)
    async with simulate(AGENT, chat_model=ChatModelPair(first, second, 5)) as caller:
        for number in range(6):
            await caller.ask(f"{number}: {TURN * 7}", typed=True)
        first.failures.append(OSError("refused"))
        await caller.ask(TURN, typed=True)
        assert second.prompts[-1][-1]["content"] == TURN and size_of(second.prompts[-1]) <= 600
        assert second.prompts[-1][1]["role"] == "user"
        assert caller._call.history.prompt()[1]["content"].startswith("0: ")


@virtual
async def test_a_smaller_fallback_of_the_reasoner_gets_the_request_and_as_much_of_a_result_as_fits():
    trajectory = Trajectory([event(LONG), {"role": "assistant", "content": "Yes."}, event(TURN)])
    trajectory.add_thought(Thought(calls=[ToolCall("tables", "{}", "1")]))
    trajectory.add_result("1", LONG)
    entries = [{"role": "system", "content": "Be brief."}, *trajectory.prompt(9000)]
    await ReasonerPair(Down(), second := sized(FakeReasoner(), 1024), 9).think(entries, [])
    assert second.prompts[0][1]["content"] == TURN and 300 < size_of(second.prompts[0]) <= 1024


@pytest.mark.parametrize("late", [False, True])
def test_the_reasoner_gets_the_whole_request_while_old_turns_and_results_give_way(late):
    old = [event(TURN * 3), {"role": "assistant", "content": "Yes."}] * 20
    trajectory = Trajectory([*old, event(request := f"{TURN * 20}, and no nuts.")])
    trajectory.add_thought(Thought(calls=[ToolCall("tables", "{}", "1")]))
    trajectory.add_result("1", LONG)
    trajectory.add_events(
        [event(f"(The unfinished tables has ended: {LONG})")] * late + [event("Make it five.")]
    )
    check_pairing(prompt := trajectory.prompt(1200))
    said = "\n".join(entry["content"] for entry in prompt if entry["role"] == "user")
    assert request in said and said.endswith("Make it five.") and tokens_in(*prompt) <= 1200


def test_a_late_result_gives_way_to_the_request_that_it_is_for():
    late = event(f"(The unfinished tables has ended: {LONG})")
    trajectory = Trajectory([event(TURN * 30), {"role": "assistant", "content": "One moment."}, late])
    prompt = trajectory.prompt(1200)
    assert prompt[0]["content"] == TURN * 30 and tokens_in(*prompt) <= 1200


@virtual
async def test_a_request_that_the_reasoner_cannot_hold_fails_and_nothing_runs(caplog):
    shop = Shop(seconds=1)
    async with shop.call(reasoner=sized(FakeReasoner([LOOK_UP]), 1100)) as caller:
        await caller.ask(f"Where is my order? {TURN * 40}", typed=True)
        await asyncio.sleep(10)
        assert statuses(caller) == ["failed"] and not shop.ran and not shop.reasoner.prompts
        assert caller.events("error") and "reasoner_context_tokens" in caplog.text


@pytest.mark.parametrize("small", [False, True])
@virtual
async def test_with_no_timezone_both_models_get_the_date_in_the_prompt_that_was_warmed(small):
    warmed, days = [], [date.today()]

    class Warmed(FakeReasoner):
        async def prefill(self, system, tools):
            warmed.append(system)

    shop = Shop(seconds=1)
    async with shop.call(
        reasoner=Warmed([LOOK_UP], small=small), chat_model=FakeChatModel(small=small)
    ) as caller:
        await caller.ask("hello")
        await caller.say("where is my order")
        await caller.wait()
    days.append(date.today())
    for system in (shop.chat.prompts[0][0], shop.reasoner.prompts[0][0]):
        assert any(f"{day:%A, %B} {day.day}, {day.year}." in system["content"] for day in days)
    assert warmed[-1] == shop.reasoner.prompts[0][0] or days[0] != days[1]


@virtual
async def test_a_toolsets_tools_count_at_start_too():
    def wordy() -> str:
        return ""

    class Wordy:
        async def open(self):
            return [tool(wordy)]

        async def aclose(self):
            return

    wordy.__doc__ = LONG
    with pytest.raises(VoiceServerError, match="reasoner_context_tokens"):
        async with simulate(Agent("Be brief.", tools=[Wordy()]), reasoner=sized(FakeReasoner(), 3072)):
            pass


@virtual
async def test_long_instructions_can_be_tested_on_the_fakes():
    async with simulate(Agent(LONG)) as caller:
        assert await caller.ask(TURN, typed=True) == "Very well."
