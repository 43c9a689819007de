"""`Agent`, which describes a voice agent."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Any, Literal, Protocol
from zoneinfo import ZoneInfo

from voice_server.agent_checks import CHOSEN_ROLES, checked_fields, is_llm_function
from voice_server.call_info import EndedCall
from voice_server.contexts import OpenFloor, TurnContext
from voice_server.engine_spec import EngineSpec

LlmFunction = Callable[[list[dict[str, Any]], TurnContext[Any]], AsyncIterator[str]]
KEPT_AT_HANDOVER = ("on_event", "on_message")  # they serve the call and its page, which stay the same


class OwnEngine(Protocol):
    """An engine that the author has made. The server starts and closes it."""

    async def start(self) -> None: ...


@dataclass(frozen=True)
class Agent:
    """A voice agent.

    Args:
        instructions: The system prompt.
        tools: Functions made with `@tool`, and toolsets such as those of `voice_server.builtin`.
        greeting: Said as soon as the call connects.
        greeting_interruptible: If false, the greeting is heard whole, and answers wait for it.
        backchannels: Whether the agent says "I see" now and then in the pauses of a long turn.
        eagerness: From 0 (rarely cuts the caller off) to 1 (answers soonest), instead of the setting.
        silence_timeout: The least silence that ends a turn, in any pipeline.
        longest_turn: Seconds of talk after which the agent answers anyway, instead of the setting.
        turns: With "manual", the caller's page says when each turn starts and ends.
        idle_timeout: Seconds of silence after which the agent says `idle_prompt`. After as long
            again, it says `idle_goodbye` and hangs up.
        max_seconds: The longest call. Then the agent says `time_up_goodbye` and hangs up.
        client_instructions: What becomes of the instructions that an OpenAI client sends.
        recogniser: Such as "deepgram/nova-3", an `EngineSpec` or an engine, instead of the setting.
        llm: The same for the chat model, such as "anthropic/MODEL"; or `async (messages, ctx)`, which
            yields the reply's text.
        speculate: If false, no model is given a turn before `on_turn` has returned, and no synthesiser a
            sentence before `on_reply` has.
        synthesiser: The same for the synthesiser, such as "cartesia/VOICE".
        voice: The synthesiser's voice, instead of the `voice` setting.
        speed: How fast the agent talks, from 0.5 to 2.
        thinking_sound: An audio file that is played quietly while the caller waits.
        language: What the caller speaks, as a code such as "en" or "de-AT"; or "auto". Phrases that
            are not given, such as `idle_prompt`, are in it.
        timezone: Such as "Europe/London". With one, the models are told the time as well as the date.
        vocabulary: Unusual words to listen for; or a mapping from each to how it is said.
        documents: A folder to answer from.
        history: Earlier talk to go on from, as `role` and `content`, such as an ended call's transcript.
        name: Tells one business of a server from another, and is in each call's report.
        state: A class or function that makes each call's `ctx.state`.
        on_start: `async (ctx)`, run as this agent takes the call. A returned string is the greeting.
        on_end: `async (ended)`, run once after the call. It may return the fields of the call's report.
        on_turn: `async (text, ctx)`, run once for each finished turn. A returned string is said
            instead of the model's reply.
        on_reply: `async (sentence, ctx)`, run for each sentence of a reply. It returns what to say.
        on_message: `async (name, data, ctx)`, run for each message from the caller's page.
        on_event: `async (event, ctx)`, run for the call's events. Nothing waits for it.
        floor_policy: `async (floor)`, which decides when to speak in place of all turn-taking.
    """

    instructions: str
    _: KW_ONLY
    tools: Sequence[Any] = ()
    greeting: str | None = None
    greeting_interruptible: bool = True
    backchannels: bool = False
    eagerness: float | None = None
    silence_timeout: float | None = None
    longest_turn: float | None = None
    turns: Literal["auto", "manual"] = "auto"
    idle_timeout: float | None = None
    idle_prompt: str | None = None
    idle_goodbye: str | None = None
    max_seconds: float | None = None
    time_up_goodbye: str | None = None
    client_instructions: Literal["ignore", "append", "replace"] = "ignore"
    recogniser: str | EngineSpec | OwnEngine | None = None
    llm: str | EngineSpec | OwnEngine | LlmFunction | None = None
    speculate: bool = True
    synthesiser: str | EngineSpec | OwnEngine | None = None
    voice: str | None = None
    speed: float = 1.0
    thinking_sound: str | Path | None = None
    language: str = "en"
    timezone: str | None = None
    vocabulary: Sequence[str] | Mapping[str, str | None] = ()
    documents: str | Path | None = None
    history: Sequence[Mapping[str, str]] = ()
    name: str = ""
    state: Callable[[], Any] = dict
    on_start: Callable[[TurnContext[Any]], Awaitable[str | None]] | None = None
    on_turn: Callable[[str, TurnContext[Any]], Awaitable[str | None]] | None = None
    on_reply: Callable[[str, TurnContext[Any]], Awaitable[str]] | None = None
    on_message: Callable[[str, Any, TurnContext[Any]], Awaitable[object]] | None = None
    on_event: Callable[[Any, TurnContext[Any]], Awaitable[object]] | None = None
    on_end: Callable[[EndedCall[Any]], Awaitable[Any]] | None = None
    floor_policy: Callable[[OpenFloor], Awaitable[None]] | None = None

    def __post_init__(self) -> None:
        for name, value in checked_fields(vars(self)).items():
            object.__setattr__(self, name, value)


def chosen_engines(agent: Agent) -> dict[str, Any]:
    """Return the engines that an agent chooses, by role."""
    return {role: engine for role in CHOSEN_ROLES if (engine := getattr(agent, role))}


def llm_function_of(agent: Agent) -> LlmFunction | None:
    """Return the author's function that writes the agent's replies, if it has one."""
    function: Any = agent.llm
    return function if is_llm_function(function) else None


def taking_over(agent: Agent, earlier: Agent, also: Sequence[str] = ()) -> Agent:
    """Return an agent with the engines, and the fields in `also`, of an earlier one, where it has none."""
    roles = [role for role in CHOSEN_ROLES if not is_llm_function(getattr(earlier, role))]
    names = [name for name in (*roles, *also) if getattr(earlier, name) and not getattr(agent, name)]
    return replace(agent, **{name: getattr(earlier, name) for name in names}) if names else agent


def now_in(timezone: str | None) -> datetime:
    """Return the time in a zone, or in this machine's if none is given."""
    if timezone:
        return datetime.now(ZoneInfo(timezone))
    from tzlocal import get_localzone

    zone: tzinfo = get_localzone()
    return datetime.now(zone)
