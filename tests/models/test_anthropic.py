"""The Anthropic engine's thinking, caching and usage, and the rules of its stand-in."""

import copy

import httpx2
import pytest
from hosted_models import HELLO, SYSTEM, in_real_time, said_by
from makers import started
from stand_ins.anthropic_messages import ALWAYS, BETWEEN_TOOLS, BUDGETED, OPTIONAL, AnthropicMessages
from stand_ins.model_server import GREETING, KEY, Answer, Refusal

from voice_server.conversation.prompt_notes import with_notes
from voice_server.engines.protocols import Thought, ToolCall
from voice_server.engines.usage import metering
from voice_server.errors import ProviderError
from voice_server.tasks.trajectory import Trajectory
from voice_server.testing.contracts import CITY, QUESTION, WEATHER

LOW = {"effort": "low"}
BUDGET = {"thinking": {"type": "enabled", "budget_tokens": 8000}}
TWO_CALLS = Answer("Let me look.\n\n", (("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})))


@pytest.mark.parametrize(
    ("kind", "options", "thinking", "output", "has_allowance"),
    [
        (OPTIONAL, {}, "disabled", LOW, False),
        (BETWEEN_TOOLS, {}, "between_tools", LOW, False),
        (BUDGETED, {}, "disabled", None, False),
        (ALWAYS, {}, None, LOW, True),
        (OPTIONAL, {"output_config": {"effort": "max"}}, None, {"effort": "max"}, True),
        (OPTIONAL, {"thinking": {"type": "adaptive"}}, "adaptive", None, True),
        (BUDGETED, BUDGET, "enabled", None, True),
    ],
)
@in_real_time
async def test_talk_has_the_least_thinking_unless_options_say(kind, options, thinking, output, has_allowance):
    with AnthropicMessages(kind=kind) as api:
        async with started("anthropic", api.url, engine_options={"anthropic": options}) as model:
            assert await said_by(model) == GREETING
    (body,) = api.accepted
    assert (body.get("thinking", {}).get("type"), body.get("output_config")) == (thinking, output)
    assert (body["max_tokens"] > 200) == has_allowance and api.violations == []


@in_real_time
async def test_behind_a_gateway_a_model_that_thinks_is_found_out():
    with AnthropicMessages(*[Answer("Yes.", thinking=300)] * 2) as api:
        api.has_listing = False
        async with started("anthropic", api.url) as model:
            assert await said_by(model) == "Yes."
    assert not any("thinking" in body or "output_config" in body for body in api.accepted)


@in_real_time
async def test_a_reasoner_thinks_as_it_likes_and_gets_no_format_that_it_lacks():
    with AnthropicMessages(kind=OPTIONAL) as api:
        api.has_formats = False
        async with started("anthropic", api.url, "reasoner") as model:
            assert await model.judge("Name the city.", "In Paris.", CITY) == {"city": "Paris"}
    assert {*api.accepted[0]} == {"model", "max_tokens", "system", "messages", "stream"}
    assert api.violations == []


@in_real_time
async def test_an_empty_account_is_a_matter_of_settings():
    with AnthropicMessages(Refusal(400, "Your credit balance is too low to access the API.")) as api:
        async with started("anthropic", api.url) as model:
            with pytest.raises(ProviderError, match="wants payment"):
                await said_by(model)


@in_real_time
async def test_each_turn_reads_the_cache_although_its_notes_are_gone_by_the_next():
    with AnthropicMessages(kind=OPTIONAL) as api, metering() as used:
        async with started("anthropic", api.url) as model:
            prompt = list(HELLO)
            for turn in range(4):
                reply = await said_by(model, with_notes(prompt, [f"(Note {turn}.)"]))
                prompt += [{"role": "assistant", "content": reply}, {"role": "user", "content": "And?"}]
    assert [(each.input_tokens, each.cached_tokens) for each in used] == [
        (20, 0),
        (40, 10),
        (60, 30),
        (80, 50),
    ]
    assert (used[0].output_tokens, used[0].estimated) == (6, False)
    assert api.usages[0]["cache_creation_input_tokens"] == 10  # only the system prompt


async def step(model, entries, system=SYSTEM):
    trajectory = Trajectory(entries)
    thought = await model.think([system, *trajectory.prompt(9999)], [WEATHER])
    trajectory.add_thought(Thought(thought.text.strip(), thought.calls, thought.opaque))
    for call in trajectory.open_calls:
        trajectory.add_result(call.id, "Rain.")


@in_real_time
async def test_thinking_goes_back_in_its_places_until_what_is_before_it_changes():
    with AnthropicMessages(TWO_CALLS, TWO_CALLS) as api:
        api.interleaves, entries = True, [QUESTION[1]]
        async with started("anthropic", api.url, "reasoner") as model:
            for _ in range(3):
                await step(model, entries)
            entries.append({"role": "user", "content": "Thanks."})
            await step(model, entries)
            assert api.signatures_in(api.accepted[-1]) == api.signatures[:11]
            entries[2] = entries[2] | {"content": "Ra..."}
            entries.append(QUESTION[1])
            await step(model, entries)
            await step(model, entries)
            assert api.signatures_in(api.accepted[-1]) == api.signatures[:5] + api.signatures[12:15]
            await step(model, entries, {"role": "system", "content": "It is a minute later."})
            assert api.signatures_in(api.accepted[-1]) == []
    assert api.violations == []


@in_real_time
async def test_thinking_to_a_budget_always_goes_back_and_is_off_after_a_call_that_had_none():
    with AnthropicMessages(kind=BUDGETED) as api:
        async with started("anthropic", api.url, "reasoner", engine_options={"reasoner": BUDGET}) as model:
            await step(model, entries := [QUESTION[1]])
            await step(model, entries, {"role": "system", "content": "It is a minute later."})
            assert (
                api.signatures_in(api.accepted[-1]) == api.signatures[:1] and "thinking" in api.accepted[-1]
            )
            (ours := Trajectory(entries := [QUESTION[1]])).add_thought(
                Thought(calls=[ToolCall("weather", "{}", "a")])
            )
            ours.add_result("a", "Rain.")
            await step(model, entries)
            assert "thinking" not in api.accepted[-1]
    assert api.violations == []


def said(body):
    return body["messages"][1]["content"]


BREACHES = {
    "Unknown parameter": lambda body: body.update(temperature=0),
    "Missing required": lambda body: body.pop("max_tokens"),
    "above": lambda body: body.update(max_tokens=10**6),
    "not supported for this model": lambda body: body.update(thinking={"type": "disabled"}),
    "messages: invalid": lambda body: body["messages"].insert(0, SYSTEM),
    "blank": lambda body: body["messages"][2]["content"].append({"type": "text", "text": " "}),
    "prefill": lambda body: body["messages"].pop(),
    "need `tool_result`": lambda body: body["messages"][2]["content"].pop(),
    "Invalid `signature`": lambda body: said(body)[0].update(thinking="Something else."),
    "different conversation": lambda body: body.update(system="Be long."),
    "cannot be modified": lambda body: said(body).pop(-2),
    "must be unique": lambda body: body["tools"].append(body["tools"][0]),
    "name: should match": lambda body: body["tools"][0].update(name="a.b"),
    "top level": lambda body: body["tools"][0]["input_schema"].update(anyOf=[{}]),
    "2020-12": lambda body: body["tools"][0]["input_schema"].update(items=[{}]),
    "Property keys": lambda body: body["tools"][0]["input_schema"].update(properties={"$top": {}}),
    "format": lambda body: body.update(
        output_config={"format": {"type": "json_schema", "schema": CITY | {"additionalProperties": True}}}
    ),
    "maximum of 4": lambda body: [
        each.update(cache_control={"type": "ephemeral"}) for each in (body, *body["tools"], said(body)[-1])
    ],
    "must start with a thinking block": lambda body: (
        body.update(BUDGET),
        body["messages"][1].update(content=[each for each in said(body) if "thinking" not in each["type"]]),
    ),
}


@in_real_time
async def test_the_stand_in_refuses_what_anthropic_does():
    headers = {"x-api-key": KEY, "anthropic-version": "2026-10-21"}
    with AnthropicMessages(TWO_CALLS) as api, httpx2.Client(headers=headers, trust_env=False) as client:
        api.interleaves = True
        async with started("anthropic", api.url, "reasoner") as model:
            await step(model, entries := [QUESTION[1]])
            await step(model, entries)
        sound = api.accepted[-1]
        assert client.post(f"{api.url}/v1/messages", json=sound).status_code == 200
        for words, breach in BREACHES.items():
            breach(body := copy.deepcopy(sound))
            api.kind = BUDGETED if "must start" in words else ALWAYS
            assert client.post(f"{api.url}/v1/messages", json=body).status_code == 400, words
            assert words in api.violations.pop()
