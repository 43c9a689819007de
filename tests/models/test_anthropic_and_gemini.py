"""What the Anthropic and Gemini engines have in common, against their stand-ins."""

import asyncio
import gc
import json
from contextlib import aclosing, closing
from importlib.util import find_spec

import pytest
from hosted_models import HELLO, SYSTEM, in_real_time, pieces_of, said_by, until
from makers import STAND_INS, each_maker, made, started
from programs import free_port
from stand_ins.model_server import GREETING, KEY, MODEL, Answer, Refusal

from voice_server.computer.capable import TOOLS
from voice_server.engines.entries import with_pictures
from voice_server.engines.protocols import ToolSpec
from voice_server.engines.usage import metering
from voice_server.errors import EngineError, ProviderError, VoiceServerError
from voice_server.tasks.review import Review
from voice_server.tasks.trajectory import Trajectory
from voice_server.testing.contracts import CITY, QUESTION, WEATHER

pytestmark = each_maker
VARIABLES = {"anthropic": "ANTHROPIC_API_KEY", "gemini": "GEMINI_API_KEY"}


@pytest.fixture
def api(maker):
    with STAND_INS[maker]() as api:
        yield api
    assert api.violations == []


@pytest.mark.parametrize("suffix", ["/v1", "/v1/"])
@in_real_time
async def test_the_address_may_end_in_a_version(maker, api, suffix):
    async with started(maker, api.url + suffix) as model:
        assert await said_by(model) == GREETING


@in_real_time
async def test_words_stream_before_the_calls_and_thinking_is_not_spoken(maker, api):
    api.script += [Answer("One moment.", (("weather", {"city": "Köln"}), ("weather", {})))]
    async with started(maker, api.url) as model:
        *words, first, second = await pieces_of(model, QUESTION, [WEATHER])
    assert len(words) == 2 and "".join(words) == "One moment."
    assert [json.loads(call.arguments) for call in (first, second)] == [{"city": "Köln"}, {}]
    assert list(first.opaque) == [maker] and second.opaque == {}


@pytest.mark.parametrize(
    ("step", "words", "concerns"),
    [
        (Refusal(500), "has failed (500", "service"),
        (Refusal(529, "Overloaded"), "Overloaded", "service"),
        (Refusal(400, "The prompt is too long."), "too long", "request"),
        (Refusal(307, headers={"Location": "/elsewhere"}), "307", "request"),
        (Answer("So", ending="error"), "verloaded", "service"),
        (Answer("So", ending="drop"), "dropped the connection", "service"),
        (Answer(ending="nothing"), "empty", "service"),
        (Answer("So", ending="refusal"), "refused to answer", "request"),
        (Answer(ending="filter"), "refused to answer", "request"),
        (Answer("So", thinking=10_000), "cap of tokens", "request"),
    ],
)
@in_real_time
async def test_a_failure_is_named_and_not_retried_by_the_sdk(maker, api, step, words, concerns):
    api.script += [step]
    async with started(maker, api.url) as model:
        with pytest.raises(ProviderError) as failure:
            await said_by(model)
        assert words in str(failure.value) and failure.value.concerns == concerns
        assert [seen.method for seen in api.seen].count("POST") == 1
        assert await said_by(model) == GREETING


@in_real_time
async def test_a_rate_limit_says_how_long_to_wait(maker, api):
    api.script += [Refusal(429, headers={"Retry-After": "17"})]
    async with started(maker, api.url) as model:
        with pytest.raises(ProviderError, match="limits the rate") as failure:
            await said_by(model)
    assert failure.value.retry_after == 17


@pytest.mark.parametrize("answer", ["<html>Log in.</html>", ("text/event-stream", ["event: x\ndata: {\n\n"])])
@in_real_time
async def test_an_answer_that_is_not_the_apis_is_a_failure(maker, api, answer):
    api.respond = lambda seen: answer
    async with started(maker, api.url) as model:
        with pytest.raises(ProviderError):
            await said_by(model)


@pytest.mark.parametrize("has_listing", [True, False])
@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ({"llm_api_key": "wrong"}, "VOICE_SERVER_LLM_API_KEY"),
        ({"llm_model": "wrong"}, "llm_model"),
        ({}, None),
    ],
)
@in_real_time
async def test_the_check_names_the_setting_to_mend_and_pays_for_nothing(
    maker, api, has_listing, wrong, named
):
    api.has_listing = has_listing
    async with started(maker, api.url, **wrong) as model:
        if named:
            with pytest.raises(ProviderError, match=named) as failure:
                await model.check()
            assert failure.value.concerns == "settings"
        else:
            await model.check()
    assert api.accepted == []


@in_real_time
async def test_a_gateway_with_no_free_route_is_asked_for_one_token(maker, api):
    api.has_listing = api.counts = False
    async with started(maker, api.url) as model:
        await model.check()
    (body,) = api.accepted
    assert (body.get("max_tokens") or body["generationConfig"]["maxOutputTokens"]) == 1


@in_real_time
async def test_the_check_names_a_model_that_is_listed_but_cannot_chat(maker, api):
    api.lifecycle, api.methods = "retired", ["embedContent"]
    async with started(maker, api.url) as model:
        with pytest.raises(ProviderError, match="llm_model"):
            await model.check()


@in_real_time
async def test_it_starts_while_the_provider_is_down_and_reads_the_listing_later(maker, monkeypatch):
    monkeypatch.setattr("voice_server.models.hosted.language.sdk_model.FIRST_PAUSE_SECONDS", 0.01)
    async with started(maker, f"http://127.0.0.1:{(port := free_port())}") as model:
        for request in (model.check(), said_by(model)):
            with pytest.raises(ProviderError, match=r"Cannot reach .* llm_url"):
                await request
        (api := STAND_INS[maker](port=port)).window = 9000
        with api:
            await until(lambda: model.context_tokens == 9000)


@pytest.mark.parametrize(
    ("role", "given", "tokens"),
    [("llm", None, 32_000), ("reasoner", None, 100_000), ("llm", 500_000, 500_000), ("reasoner", 2000, 2000)],
)
@in_real_time
async def test_a_huge_window_is_used_only_if_a_setting_asks(maker, api, role, given, tokens):
    settings = {f"{role}_context_tokens": given} if given else {}
    async with started(maker, api.url, role, **settings) as model:
        assert model.context_tokens == tokens


def test_what_is_missing_is_named_when_the_engine_is_made(maker, monkeypatch):
    for variable in (*VARIABLES.values(), "GOOGLE_API_KEY"):
        monkeypatch.delenv(variable, raising=False)
    with pytest.raises(EngineError, match=VARIABLES[maker]):
        made(maker, None, llm_api_key=None)
    monkeypatch.setenv(VARIABLES[maker], KEY)
    assert made(maker, None, llm_api_key=None).account.key == KEY
    with pytest.raises(EngineError, match=f"{maker}/MODEL"):
        made(maker, None, llm_model=None)
    monkeypatch.setattr(
        "voice_server.models.hosted.language.sdk_model.find_spec", lambda name: find_spec(f"no_{name}")
    )
    with pytest.raises(VoiceServerError, match=f"the {maker} extra"):
        made(maker, None)


@in_real_time
async def test_the_sdk_takes_nothing_from_the_environment(maker, api, monkeypatch):
    with STAND_INS[maker]() as other:
        for name in (*VARIABLES.values(), "GOOGLE_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
            monkeypatch.setenv(name, "for-the-maker")
        for name in ("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, other.url)
        monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Token: for-the-maker")
        monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")
        async with started(maker, api.url, llm_api_key=None) as model:
            with pytest.raises(ProviderError, match="refuses the key"):
                await said_by(model)
    assert other.connections == 0 and "for-the-maker" not in "".join(str(seen.headers) for seen in api.seen)


@pytest.mark.parametrize("how", ["closed", "cancelled"])
@in_real_time
async def test_a_dropped_reply_ends_its_request_at_once_and_is_counted(maker, api, how):
    api.script += [Answer("Once upon a time", ending="stall")]
    gc.disable()
    try:
        async with started(maker, api.url) as model:
            with metering() as used, closing(model.open()) as chat:
                async with aclosing(chat.reply(HELLO)) as pieces:
                    for _ in range(4):
                        await anext(pieces)
                    if how == "cancelled":
                        with pytest.raises(TimeoutError):
                            await asyncio.wait_for(anext(pieces), 0.01)
            await until(lambda: len(api._sockets) < api.connections)
    finally:
        gc.enable()
    assert used[0].estimated and used[0].output_tokens and used[0].model == f"{maker}/{MODEL}"


@in_real_time
async def test_a_judgement_is_held_to_its_schema(maker, api):
    async with started(maker, api.url, "reasoner") as model:
        assert Review(**await model.judge("Decide.", "A refund.", Review.model_json_schema())).risk == "low"
        body = api.accepted[-1]
        assert "rationale" in json.dumps(body.get("output_config") or body["generationConfig"])
        api.script += [Refusal(400, "The schema is too complex.")]
        assert await model.judge("Name the city.", "In Paris.", CITY) == {"city": "Paris"}
        assert await model.judge("Say.", "Anything.", {"properties": {"a": {}}, "required": ["a"]})


@in_real_time
async def test_pictures_are_sent_with_the_planners_tools(maker, api):
    async with started(maker, api.url, "reasoner") as model:
        await model.think([{"role": "user", "content": with_pictures("Look.", [b"JPEG"])}], TOOLS)
    sent = json.dumps(api.accepted)
    assert '"image/jpeg"' in sent and '"SlBFRw=="' in sent


PAIR = [{"type": "integer"}, {"type": "string"}]


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"type": "object", "properties": None},
        {"properties": {"pair": {"type": "array", "prefixItems": PAIR}, "any": {"type": "array"}}},
        {"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"a": {"items": PAIR}}},
        {"properties": {"items": {"required": True, "minimum": 0, "exclusiveMinimum": True}}},
        {
            "oneOf": [{"properties": {"a": {}}}, {"$ref": "#/$defs/B"}],
            "$defs": {"B": {"properties": {"b": {}}}},
        },
    ],
)
@in_real_time
async def test_any_tools_schema_is_accepted_with_its_properties(maker, api, schema):
    before = json.dumps(schema)
    async with started(maker, api.url) as model:
        await pieces_of(model, HELLO, [ToolSpec("odd", "", schema)] * 2)
    (tool,) = api.accepted[0]["tools"]
    sent = tool.get("input_schema") or tool["functionDeclarations"][0]["parametersJsonSchema"]
    assert {*sent["properties"]} == ({"a", "b"} if "oneOf" in schema else {*(schema.get("properties") or ())})
    assert json.dumps(schema) == before


@pytest.mark.parametrize("name", ["crm.find", "2fa", "x" * 128])
@in_real_time
async def test_names_that_a_provider_refuses_are_changed_and_changed_back(maker, api, name):
    tools = [ToolSpec(name, "Find.", {"properties": {"größe": {}, "$top": {}}, "required": ["größe"]})]
    async with started(maker, api.url, "reasoner") as model:
        await model.think(HELLO, tools)
        (tool,) = api.accepted[0]["tools"]
        declared = tool.get("functionDeclarations", [tool])[0]["name"]
        trajectory = Trajectory([{"role": "user", "content": "Find it."}])
        api.script += [Answer(calls=((declared, {_required(tool): 4}),))]
        trajectory.add_thought(thought := await model.think([SYSTEM, *trajectory.prompt(9999)], tools))
        assert (thought.calls[0].name, json.loads(thought.calls[0].arguments)) == (name, {"größe": 4})
        trajectory.add_result(thought.calls[0].id, "Found.")
        assert (await model.think([SYSTEM, *trajectory.prompt(9999)], tools)).text == "Found."
    assert api.signatures_in(api.accepted[-1]) == api.signatures[1:2]


def _required(tool):
    return (tool.get("input_schema") or tool["functionDeclarations"][0]["parametersJsonSchema"])["required"][
        0
    ]


@in_real_time
async def test_signatures_of_another_account_are_given_up_and_the_task_goes_on(maker, api, caplog):
    trajectory = Trajectory([QUESTION[1]])
    async with started(maker, api.url, "reasoner") as model:
        trajectory.add_thought(thought := await model.think(QUESTION, [WEATHER]))
        trajectory.add_result(thought.calls[0].id, "Rain.")
        api.account = "second"
        assert (await model.think([QUESTION[0], *trajectory.prompt(9999)], [WEATHER])).text == "Rain."
    assert "signature" in api.violations.pop() and len(caplog.records) == 1
