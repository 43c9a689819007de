"""Testing an agent with no models and no waiting: `pytest examples`."""

from voice_server import Agent, TurnContext
from voice_server.testing import FakeChatModel, run, simulate


async def on_turn(text: str, ctx: TurnContext) -> str | None:
    return "We close at six." if "close" in text else None


agent = Agent("You answer the phone for a bike shop.", on_turn=on_turn)


async def conversation() -> None:
    async with simulate(agent, chat_model=FakeChatModel(["We sell bikes."])) as caller:
        assert await caller.ask("what do you sell?") == "We sell bikes."
        assert await caller.ask("when do you close?") == "We close at six."


def test_the_hook_answers_only_questions_about_closing() -> None:
    run(conversation())
