"""The agent that is serving a call now, with its engines, its language and its client's options."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from voice_server.agent import Agent
from voice_server.conversation.retriever import Retriever
from voice_server.engines.engines import Engines
from voice_server.engines.protocols import ToolCall, ToolSpec
from voice_server.languages import AUTO, Language, language_of
from voice_server.settings import Settings
from voice_server.understanding.meanings import Meanings
from voice_server.understanding.queries import Reader


@dataclass(frozen=True)
class LanguageState:
    """The language that a call is heard in, and the language and the voice that it is spoken in.

    The two languages differ only when `auto` has found one that no voice speaks.
    """

    heard: Language
    spoken: Language
    voice: str
    undecided: bool  # the agent's language is `auto`, and none has been detected yet


@dataclass(frozen=True)
class ClientTools:
    """Functions that the client runs itself. The server only chooses them, so the guardian has no part."""

    specs: Sequence[ToolSpec] = ()
    required: bool = False
    # If given, there is one function, with no arguments, and these are the requests that it is for.
    topics: Sequence[ToolSpec] = ()

    def __contains__(self, call: ToolCall) -> bool:
        return any(spec.name == call.name for spec in self.specs)


@dataclass(frozen=True)
class ClientOptions:
    """What a client of the OpenAI protocols has asked of its call."""

    instructions: str = ""
    tools: ClientTools = field(default_factory=ClientTools)
    written: bool = False  # replies are read, and not heard
    asks_for_greeting: bool = False  # so it is not said when the call connects


@dataclass
class ActiveAgent:
    """What a call is run with at this moment. Only `call/setup.py` changes it.

    A handover, a detected language or a client can change any of it, so parts read it at each use.
    """

    agent: Agent
    engines: Engines
    settings: Settings
    language: LanguageState
    retriever: Retriever | None = None
    client: ClientOptions = field(default_factory=ClientOptions)

    @property
    def apology(self) -> str:
        return self.settings.apology or self.phrase("apology")

    @property
    def greeting(self) -> str | None:
        """What is said when the call connects."""
        return None if self.client.asks_for_greeting else self.agent.greeting

    @property
    def instructions(self) -> str:
        """The agent's instructions, with as much of the client's as the author allows."""
        rule = self.agent.client_instructions if self.client.instructions else "ignore"
        own, clients = self.agent.instructions, self.client.instructions
        return {"ignore": own, "append": f"{own}\n\n{clients}".strip(), "replace": clients}[rule]

    @property
    def reader(self) -> Reader | None:
        """The understanding model, if it reads the language that the call is heard in."""
        return self.engines.reader_for(self.language.heard.code)

    @property
    def meanings(self) -> Meanings:
        return Meanings(self.language.heard.cues, self.reader)

    def phrase(self, name: str, /, **values: object) -> str:
        """Return a stock phrase in the language that the call is spoken in."""
        return self.language.spoken.phrase(name, **values)


def language_for(agent: Agent, engines: Engines, settings: Settings) -> LanguageState:
    """Return the language and voice that an agent begins with. Raises `NoVoice`."""
    language = language_of(agent.language)
    if agent.voice or agent.floor_policy:  # which need not speak the language that it hears
        voice = agent.voice or settings.voice
    else:
        voice = engines.synthesiser.voice_for(language.code, settings.voice)
    return LanguageState(language, language, voice, undecided=agent.language.lower() == AUTO)
