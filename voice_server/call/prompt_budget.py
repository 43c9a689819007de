"""How much of the chat model's context a prompt may take."""

from voice_server.agent import Agent
from voice_server.engines.engines import Engines
from voice_server.engines.protocols import ChatModel
from voice_server.settings import Settings


def prompt_budget(model: ChatModel, settings: Settings) -> int:
    return settings.llm_context_tokens - settings.llm_max_tokens


async def check_instructions_fit(agent: Agent, engines: Engines, settings: Settings) -> None:
    return
