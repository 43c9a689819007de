import asyncio
import json
import os
from pathlib import Path

import pytest
from endpoints import delta, endpoint
from speech import unstarted
from voice_server.models.llama.grounding import has_new_number, made_up

from voice_server.engines.plugins import load_plugin
from voice_server.engines.protocols import Thought, ToolCall, ToolSpec
from voice_server.engines.scheduler import Scheduler
from voice_server.errors import EngineError
from voice_server.settings import Settings
from voice_server.tasks.review import Review

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = ToolSpec("weather", "Get the weather forecast for a city.", CITY)
ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Is it raining in Oslo?"}]
SMALL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def piece(index, name=None, arguments=None, **more):
    return delta(tool_calls=[{"index": index, "function": {"name": name, "arguments": arguments}, **more}])


def using(engine, use):
    async def started():
        try:
            await engine.start()
            return await use(engine)
        finally:
            await engine.aclose()

    return asyncio.run(started())


@pytest.mark.parametrize("second_index", [2, 1, None])
def test_odd_chunks_give_the_text_and_exactly_the_real_calls(second_index):
    chunks = [
        {"choices": []},
        delta(content="<think>hm</think>On it.", tool_calls=None),
        piece(1, "weather", "", id="a"),
        piece(1, None, '{"city": '),
        piece(1, "weather", '"Oslo"}', id="a"),
        piece(second_index, "weather", {"city": "Rome"}, id="b"),
        piece(7),
    ]
    with endpoint(chunks) as (url, requests):
        reasoner = unstarted("reasoner", "openai", reasoner_url=url, reasoner_api_key="secret")
        thought = using(reasoner, lambda model: model.think(ASKED, [WEATHER]))
    calls = [ToolCall("weather", '{"city": "Oslo"}', "a"), ToolCall("weather", '{"city": "Rome"}', "b")]
    assert thought == Thought("On it.", calls)
    ((headers, body),) = requests
    assert headers["authorization"] == "Bearer secret" and body["tools"][0]["function"]["parameters"] == CITY


def test_the_embedded_reasoner_runs_at_low_priority_keeps_to_a_grammar_and_comes_back_after_dying():
    async def use(model):
        await model.ready()
        process = model._process._process
        threads = [int(path.name) for path in Path(f"/proc/{process.pid}/task").iterdir()]
        assert {os.getpriority(os.PRIO_PROCESS, thread) for thread in threads} == {19}
        Review.model_validate(
            await model.judge("Judge it in few words.", "Say hi.", Review.model_json_schema())
        )
        process.kill()
        await process.wait()
        await model.ready()
        return await model.think(ASKED, [WEATHER])

    (call,) = using(unstarted("reasoner", "llama", reasoner_model=SMALL, risk_review=True), use).calls
    assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Oslo"})


def test_the_endpoint_reasoner_talks_to_a_real_llama_cpp_server():
    async def use(host):
        await host.ready()
        client = host._process.client
        reasoner = unstarted(
            "reasoner",
            "openai",
            reasoner_url=str(client.base_url),
            reasoner_api_key=client.api_key,
            engine_options={"reasoner": {"max_tokens": 30, "temperature": 0}},
        )
        await reasoner.start()
        call = {
            "id": "a",
            "type": "function",
            "function": {"name": "weather", "arguments": '{"city": "Oslo"}'},
        }
        steps = [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "a", "content": "It is snowing in Oslo."},
        ]
        try:
            thought = await reasoner.think([*ASKED, *steps], [WEATHER])
            return thought, await reasoner.judge("Name the city.", "I live in Oslo.", CITY)
        finally:
            await reasoner.aclose()

    thought, verdict = using(unstarted("reasoner", "llama", reasoner_model=SMALL), use)
    assert "Oslo" in thought.text and verdict["city"] == "Oslo"


@pytest.mark.slow
def test_the_embedded_reasoner_uses_a_tool_again_after_a_correction_and_states_no_result_of_its_own():
    call = {"id": "a", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    corrected = [
        *ASKED,
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "Snow."},
        {"role": "user", "content": "No, the other one. Bergen."},
    ]

    async def use(model):
        await model.ready()
        return await model.think(corrected, [WEATHER])

    (again,) = using(unstarted("reasoner", "llama", reasoner_model=SMALL), use).calls
    assert json.loads(again.arguments) == {"city": "Bergen"}
    assert has_new_number("I refunded order 98765.", corrected)


def test_the_router_tells_work_from_talk():
    async def use(router):
        turns = ("Will I need an umbrella in Rome?", "Thanks, goodbye!", "When is breakfast?")
        return [await router.needs_tools(turn, "Breakfast is at seven.", [WEATHER]) for turn in turns]

    assert using(unstarted("router", "embedding"), use) == [True, False, False]


@pytest.mark.parametrize(
    ("said", "arguments", "invented"),
    [
        ("Where is my order?", {"order_id": 12345}, "order_id"),
        ("Order A-1,042 please", {"order_id": "a1042"}, None),
        ("Order four twelve", {"order_id": 412}, None),
        ("Book a table.", {"people": 2}, "people"),
        ("In 5 minutes", {"people": 300}, None),
        ("Room 126 needs tea", {"surname": "Smith"}, "surname"),
    ],
)
def test_an_argument_that_nobody_gave_is_found(said, arguments, invented):
    thought, spec = (
        Thought(calls=[ToolCall("any", json.dumps(arguments))]),
        ToolSpec("any", "", {"required": ["people"]}),
    )
    assert made_up(thought, [{"role": "user", "content": said}], [spec]) == invented


def test_a_first_fetch_runs_in_another_process_and_its_failure_is_named(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (cache := tmp_path / "cache").mkdir()
    for model in Settings().cache_dir.glob("Xenova*"):
        (cache / model.name).symlink_to(model)
    reasoner = load_plugin("reasoner", "llama")(
        Settings(reasoner_model=str(tmp_path), cache_dir=cache), Scheduler()
    )
    with pytest.raises(EngineError, match=r"lacks .*tokenizer\.json: check reasoner_model"):
        using(reasoner, lambda model: model.ready())
