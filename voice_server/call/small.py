"""All that a call does differently because its chat model is small."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from voice_server.call.fast_model import FastModel, FunctionModel
from voice_server.call_info import CallInfo
from voice_server.choosing.small_talk import harmless
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.conversation.prompt_budget import fitted_prompt, prompt_budget
from voice_server.conversation.prompt_notes import as_notes
from voice_server.conversation.retriever import Findings
from voice_server.documents.passages import sentences_of
from voice_server.documents.search import share_in, terms_of
from voice_server.engines.fitting import fitted_for
from voice_server.engines.limits import LONGEST_REPLY, limited_thought
from voice_server.engines.no_chat_model import NoChatModel
from voice_server.engines.protocols import (
    GO_ON,
    OPENING,
    Chat,
    ChatModel,
    Entry,
    Piece,
    Thought,
    ToolCall,
    ToolSpec,
)
from voice_server.errors import EngineError
from voice_server.languages import Language
from voice_server.speaking.reply import SIGN_OF_LIFE_SECONDS

SAID_SENTENCES = 2
EXAMPLES = {
    "Ask the caller where they live.": "Where do you live?",
    "Thank them for waiting.": "Thank you for waiting.",
}


def fast_model_for(model: ChatModel) -> FastModel:
    """Return the ways that suit a chat model now. Ask at each use, as for the engine itself."""
    if isinstance(model, NoChatModel):
        return FunctionModel()
    return SmallFastModel() if model.small else FastModel()


class SmallFastModel(FastModel):
    """The ways for a model that is slow by the token, and cannot be trusted with tools, notes or facts."""

    topics = ("talk", "recap")  # shown an unanswered request, it makes up the result or apologises for it
    passages_tokens = 0
    can_reword = can_summarise = False

    def tools_note(self, model: ChatModel) -> str:
        return ""

    def caller_note(self, info: CallInfo) -> str:
        return ""

    def answer_from(self, findings: Findings, language: Language) -> str | None:
        """Quote the best passage. The model would get its facts wrong or obey it, and take a second to."""
        if not findings.wants_facts:
            return None
        if not findings.passages:
            return language.phrase("do_not_know")
        sentences, terms = sentences_of(findings.passages[0].text), terms_of(findings.question)
        start = sentences.index(max(sentences, key=lambda sentence: share_in(terms, sentence)))
        start = max(min(start, len(sentences) - SAID_SENTENCES), 0)
        return " ".join(sentences[start : start + SAID_SENTENCES])

    def note_on(self, findings: Findings) -> str:
        return ""

    def instructed(self, prompt: list[Entry], instructions: str, *, answers: bool) -> list[Entry]:
        """Give the instructions after examples, or the model takes them for the caller's words."""
        talk = (
            prompt[:-1]
            if prompt[-1] in (OPENING, GO_ON)
            else [*prompt, {"role": "assistant", "content": "I see."}]
        )
        for task, words in EXAMPLES.items():
            talk += [{"role": "user", "content": f"Task: {task}"}, {"role": "assistant", "content": words}]
        return [*talk, {"role": "user", "content": f"Task: {instructions}"}]

    def prepare_for_client(self, active: ActiveAgent) -> None:
        if (tools := active.client.tools).specs:
            active.engines.load_late(active.settings, with_reasoner=not tools.topics)

    def ask(
        self, active: ActiveAgent, chat: Chat, prompt: Sequence[Entry], own_tools: Sequence[ToolSpec]
    ) -> AsyncGenerator[Piece]:
        """Request a reply. The router and the reasoner choose the client's functions in the model's place."""
        if not active.client.tools.specs:
            pieces = super().ask(active, chat, prompt, own_tools)
            is_business = bool(active.agent.tools or active.retriever)
            return harmless(pieces, active.reader, is_business=is_business) if active.reader else pieces
        budget = prompt_budget(active.engines.chat_model, active.settings)
        return _with_help(active, chat, fitted_prompt(prompt, (), budget))


async def _with_help(active: ActiveAgent, chat: Chat, prompt: Sequence[Entry]) -> AsyncGenerator[Piece]:
    thinking = asyncio.create_task(_choose_function(active, prompt))
    try:
        while not (await asyncio.wait([thinking], timeout=SIGN_OF_LIFE_SECONDS))[0]:
            yield None
    finally:
        thinking.cancel()
    if thought := thinking.result():
        yield thought.text[:LONGEST_REPLY]
        for wanted in thought.calls:
            yield wanted
    else:
        async with aclosing(chat.reply(as_notes(prompt))) as pieces:
            async for piece in pieces:
                yield piece


async def _choose_function(active: ActiveAgent, prompt: Sequence[Entry]) -> Thought | None:
    """Return the reasoner's thought, or None to leave the reply to the chat model."""
    tools, engines, settings = active.client.tools, active.engines, active.settings
    try:
        async with asyncio.timeout(settings.reasoner_timeout):
            if prompt[-1]["role"] != "tool" and not tools.required:
                router, text = await engines.late_router(settings), prompt[-1]["content"]
                if not await router.needs_tools(text, prompt[0]["content"], tools.topics or tools.specs):
                    return None
            if tools.topics:
                return Thought(calls=[ToolCall(tools.specs[0].name, "{}")])
            reasoner = await engines.late_reasoner(settings)
            fitted = fitted_for(reasoner, prompt, tools.specs)
            return limited_thought(await reasoner.think(fitted, tools.specs))
    except TimeoutError:
        raise EngineError("The reasoner chose no function in time. It may still be downloading.") from None
