"""Keys that are typed ahead, secrets that code lets slip, and the text of exceptions."""

import asyncio

import pytest
from scenarios import turns, virtual
from tooled import Shop, hearing, until

from voice_server import Agent, CallInfo, ToolContext, tool
from voice_server.details import ask_code
from voice_server.testing import FakeChatModel, FakeReasoner, simulate, use

PHONE = CallInfo("sip", from_number="+15550100")
KEY = "sk-unknown-to-the-server"


def everything(caller, *models):
    keys = "".join(event.keys for event in caller.events("keys_pressed", "keys_sent"))
    texts = [v for event in caller.events() if event.type != "levels" for v in vars(event).values()]
    words = [each for each in texts if isinstance(each, str | dict) and len(each) != 32]  # ids are random
    return str([keys, words, caller.history, [model.prompts for model in models]])


async def press(caller, keys, pace):
    for part in keys if pace else [keys]:
        caller.press(part)
        await asyncio.sleep(pace)


@pytest.mark.parametrize("in_a_tool", [False, True])
@pytest.mark.parametrize("look_up", [0, 5])
@pytest.mark.parametrize(
    ("keys", "pace"), [("246810#1357#", 0), ("246810#1357#", 0.3), ("2468101357", 0.3), ("246810#1357#", 1.5)]
)
@virtual
async def test_a_hash_closes_its_own_entry_and_a_pin_typed_ahead_is_nowhere(keys, pace, look_up, in_a_tool):
    got = []

    async def sign_in(ctx):
        got.append(await ctx.call.collect_digits("Your account number?", length=6))
        await asyncio.sleep(look_up)
        got.append(await ctx.call.collect_digits("Your PIN?", length=4, secret=True))
        await ctx.call.send_keys(f"{got[1]}#")
        for key in got[1]:
            await ctx.call.send_keys(key)
        ctx.say(f"You typed {got[1]}, or {' '.join(got[1])}.")
        return f"Thanks for {got[1]}."

    async def on_turn(text, ctx):
        return await sign_in(ctx) if "sign" in text else None

    agent = Agent("", tools=[sign_in]) if in_a_tool else Agent("", on_turn=on_turn)
    models = {"chat_model": FakeChatModel(), "reasoner": FakeReasoner([use("sign_in")])}
    async with simulate(agent, call=PHONE, **models) as caller:
        caller.type("sign in.")
        await hearing(caller, "account")
        await press(caller, keys, pace)
        await hearing(caller, "Thanks")
        await caller.wait()
        await caller.ask("is 1357 right?", typed=True)
    assert got == ["246810", "1357"] and len(turns(caller)) == 2
    assert "1357" not in everything(caller, *models.values()).replace(" ", "")


@virtual
async def test_a_pin_typed_ahead_of_a_prompt_that_never_comes_is_hidden_too():
    async def on_turn(text, ctx):
        if "sign" in text and await ctx.call.collect_digits("Your account number?", length=6):
            return "There is no such account."
        return None

    async with simulate(
        Agent("", on_turn=on_turn), call=PHONE, chat_model=(chat := FakeChatModel())
    ) as caller:
        caller.type("sign in.")
        await hearing(caller, "account")
        caller.press("246810#1357#")
        await asyncio.sleep(10)
        caller.press("2#")
        await asyncio.sleep(5)
    assert "1357" not in everything(caller, chat) and turns(caller)[-1] == "2#"


@virtual
async def test_a_hash_after_the_next_prompt_skips_that_prompt():
    got = []

    async def on_start(ctx):
        for prompt in ("Your account number?", "Any extension?"):
            got.append(await ctx.call.collect_digits(prompt, length=3, timeout=60))

    async with simulate(Agent("", on_start=on_start), call=PHONE) as caller:
        await hearing(caller, "number?")
        caller.press("123")
        await hearing(caller, "extension?")
        await asyncio.sleep(4)
        caller.press("#")
        await asyncio.sleep(1)
        assert got == ["123", None]


@virtual
async def test_keys_typed_ahead_reach_a_helpers_secret_question():
    got = []

    @tool(final=True)
    async def sign_in(ctx: ToolContext) -> str:
        """Sign in."""
        got.append(await ctx.call.collect_digits("Your account number?", length=6))
        await asyncio.sleep(3)
        got.append(await ask_code(ctx, "Your PIN?", length=4, secret=True, confirm=False))
        return "Thanks."

    async with simulate(Agent("", tools=[sign_in]), reasoner=FakeReasoner([use("sign_in")])) as caller:
        caller.type("sign in.")
        await hearing(caller, "account")
        await press(caller, "246810#1357#", 0.2)
        await hearing(caller, "Thanks")
    assert got == ["246810", "1357"] and "1357" not in everything(caller)


@pytest.mark.parametrize("culprit", ["on_start", "on_turn", "chat model", "reasoner", "tool"])
@virtual
async def test_only_the_log_has_an_exceptions_text(culprit, caplog):
    async def fail(*_):
        raise RuntimeError(KEY)

    @tool
    def order_more() -> str:
        """Order."""
        raise RuntimeError(KEY)

    shop = Shop(tools=[order_more], **{culprit: fail} if culprit.startswith("on_") else {})
    chat = FakeChatModel(failures=[RuntimeError(KEY)] * 2 * (culprit == "chat model"))
    steps = [RuntimeError(KEY)] * 2 if culprit == "reasoner" else [use("order_more")]
    async with shop.call(*steps, chat_model=chat) as caller:
        await caller.ask("my order please." if culprit in ("reasoner", "tool") else "hello there.")
        await until(caller, "error")
        await caller.wait()
    assert KEY not in everything(caller, chat, shop.reasoner) and KEY in caplog.text
