"""Whatever a call's history or a task's trajectory becomes, Anthropic and Gemini accept it."""

import asyncio
import json
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest
from hosted_models import SYSTEM
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from makers import STAND_INS, started
from stand_ins.anthropic_messages import BUDGETED
from stand_ins.model_server import Answer

from voice_server.conversation.history import History
from voice_server.conversation.prompt_notes import with_notes
from voice_server.engines.entries import without_opaque
from voice_server.engines.fitting import TurnTooLong
from voice_server.engines.protocols import Thought, ToolCall
from voice_server.journal import events, steering
from voice_server.tasks.trajectory import Trajectory, event
from voice_server.testing.contracts import WEATHER

BUDGET = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
ARGUMENTS = ['{"city": "Oslo"}', "{}", "", '{"city": ', "[1]", '{"a": NaN}', '{"a b": "\\ud83d"}']
texts = st.sampled_from(["", " ", "Yes.", " Let me look.\n\n", "word " * 150])
results = texts | st.just("half of a pair: \ud83d")
models_calls = st.sampled_from(
    [("weather", {"city": "Oslo"}), ("weather", {}), ("gone.tool", {"a": "b" * 500})]
)
answers = st.builds(
    Answer, st.sampled_from(["", "Yes.", " Let me look.\n\n"]), st.lists(models_calls, max_size=3).map(tuple)
)
others_calls = st.builds(
    ToolCall,
    st.sampled_from(["weather", "gone.tool"]),
    st.sampled_from(ARGUMENTS),
    st.sampled_from(["", "a", "weather:0", "weather.0"]),
    st.sampled_from([{}, {"openai": {"reasoning": "theirs"}}]),
)
others_thoughts = st.builds(Thought, texts, st.lists(others_calls, max_size=2))
some_runs = settings(
    max_examples=15, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)


@pytest.fixture(scope="module", params=["anthropic", "anthropic to a budget", "gemini"])
def ask(request):
    """Yield a function that sends a prompt, has the model give an answer, and returns the thought."""
    maker, _, has_budget = request.param.partition(" ")
    options = {"reasoner": BUDGET} if has_budget else {}
    with STAND_INS[maker](**{"kind": BUDGETED} if has_budget else {}) as api, asyncio.Runner() as runner:
        stack = AsyncExitStack()
        model = runner.run(
            stack.enter_async_context(started(maker, api.url, "reasoner", engine_options=options))
        )

        def ask(prompt, data):
            api.script[:], api.violations[:] = [data.draw(answers)], []
            api.interleaves = data.draw(st.booleans())
            tools = data.draw(st.sampled_from([[WEATHER]] * 5 + [[]]))
            thought = runner.run(model.think(prompt, tools))
            assert api.violations == [] and "theirs" not in json.dumps(api.accepted.pop())
            return thought

        yield ask
        runner.run(stack.aclose())


@some_runs
@given(st.data())
def test_any_history_of_a_call_is_accepted(ask, data):
    draw, budget = data.draw, data.draw(st.sampled_from([300, 700, 30_000]))
    history, keys = History(lambda: budget, lambda: ("talk", "work", "tool result")), ["none"]
    history.instructions = draw(texts)
    for number in range(1, 7):
        match draw(st.sampled_from(["turn", "turn", "nothing", "result", "edit", "added", "client", "note"])):
            case "turn":
                history.read(events.TurnEnded(number, draw(texts), "speech"))
                keys.append(f"turn {number}")
            case "result":
                history.set_result(draw(st.sampled_from(keys)), draw(texts), is_news=draw(st.booleans()))
            case "edit":
                history.read(steering.HistoryEdited(draw(st.sampled_from(keys)), draw(st.none() | texts)))
            case "added":
                role = draw(st.sampled_from(["user", "assistant", "note"]))
                history.read(steering.HistoryAdded(f"added {number}", role, draw(texts)))
            case "client":
                arguments = draw(st.sampled_from(ARGUMENTS))
                history.read(steering.ClientToolCalled(f"call_{number}", "crm.find", arguments, number))
                keys.append(f"call_{number}")
            case "note":
                history.note(draw(texts), draw(st.sampled_from(["user", "assistant"])))
        prompt = history.prompt()
        if any(entry["role"] == "user" for entry in prompt):
            prompt = with_notes(prompt, [draw(st.sampled_from(["", "", "(Live tasks.)"]))])
        thought = draw(st.just(ask(prompt, data)) | others_thoughts)
        calls = [replace(call, id=f"c{number}{at}") for at, call in enumerate(thought.calls)]
        history.add_calls(number, thought.text * bool(calls), [(call, draw(results)) for call in calls])
        keys += [call.id for call in calls]
        if draw(st.booleans()):
            heard = thought.text.strip()[: draw(st.sampled_from([0, 3, 999]))]
            history.read(events.ReplyEnded(number, heard, "", cut=False))


@some_runs
@given(st.data())
def test_any_trajectory_of_a_task_is_accepted(ask, data):
    draw, budget = data.draw, data.draw(st.sampled_from([500, 30_000]))
    trajectory = Trajectory(entries := [event(draw(texts))])
    for _ in range(6):
        try:
            thought = ask([SYSTEM, *trajectory.prompt(budget)], data)
        except TurnTooLong:
            return
        trajectory.add_thought(draw(st.just(replace(thought, text=thought.text.strip())) | others_thoughts))
        for call in draw(st.permutations(trajectory.open_calls)):
            trajectory.add_result(call.id, draw(results))
        trajectory.add_events([event(text) for text in draw(st.lists(texts, max_size=2))])
        if draw(st.integers(0, 4)) == 4:  # as the store does with one that holds a card number
            at = draw(st.integers(0, len(entries) - 1))
            entries[at] = without_opaque(entries[at])
        entries[:] = json.loads(json.dumps(entries, sort_keys=True))
