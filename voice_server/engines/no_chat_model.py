"""Takes the chat model's place for an agent whose `llm` is a function, so that no model is loaded."""

from collections.abc import AsyncGenerator, Sequence

from voice_server.engines.protocols import Chat, ChatModel, Message
from voice_server.errors import EngineError


class NoChatModel(ChatModel, Chat):
    """Has the traits that prompts for the function are made to. The call runs the function itself."""

    sees = True
    context_tokens = 100_000

    def open(self) -> Chat:
        return self

    def reply(self, messages: Sequence[Message]) -> AsyncGenerator[str]:
        raise EngineError("The agent's llm is a function, which only answers the caller.")
