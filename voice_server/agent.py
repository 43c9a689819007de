"""`Agent`, which describes a voice agent, and the context that its hooks are given."""

import inspect
import math
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from datetime import datetime, tzinfo
from functools import cache
from pathlib import Path
from typing import Any, Literal, Protocol
from zoneinfo import ZoneInfo, available_timezones

from voice_server.call_info import EndedCall, State
from voice_server.engine_spec import EngineSpec
from voice_server.tools.call_control import CallControl
from voice_server.tools.tool import flattened

# Each role that an agent can choose the engine of, and a method that such an engine has.
CHOSEN_ROLES = {"recogniser": "open", "llm": "open", "synthesiser": "speak"}
HOOKS = {"on_start": ("ctx",), "on_turn": ("text", "ctx"), "on_end": ("ended",), "floor_policy": ("floor",)}


class TurnContext(Protocol[State]):
    """What `on_start` and `on_turn` are given. It may be kept, and used until the call ends."""

    @property
    def call_id(self) -> str: ...

    @property
    def call(self) -> CallControl:
        """Who is calling, keys, transfer and hanging up."""

    @property
    def history(self) -> list[dict[str, str]]:
        """What has been said and heard, as `role` and `content`, ending with this turn."""

    @property
    def state(self) -> State:
        """Shared by all tools and hooks of one call."""

    @property
    def now(self) -> datetime:
        """In the agent's `timezone`."""

    def say(self, text: str, *, interruptible: bool = True, urgent: bool = False) -> None:
        """Have the agent say this once the floor is free, or at once if an answer is still being made.

        Urgent words take the floor from whoever has it, and cannot be interrupted.
        """


class OpenFloor(Protocol):
    """Both sides of a call, with no turn-taking between them."""

    def phrases(
        self, *, shortest: float = 1.5, longest: float = 3.0, into_english: bool = False
    ) -> AsyncIterator[str]:
        """Yield the caller's words while they go on. Each is final: its audio is never read again.

        A phrase ends at the first pause after `shortest` seconds, at any long pause, or else at the quietest
        moment before `longest`. With `into_english`, the recogniser translates it.
        """

    def say(self, text: str, *, speed: float = 1.0, language: str = "en") -> None:
        """Queue words behind what was said before. Nothing interrupts them. `speed` is from 0.5 to 2."""

    @property
    def seconds_behind(self) -> float:
        """How long it will take to say all that is waiting."""

    async def ask(self, instructions: str, text: str) -> str:
        """Return the chat model's whole answer, without saying it."""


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
        idle_timeout: Seconds of silence after which the agent says `idle_prompt`. After as long
            again, it says `idle_goodbye` and hangs up.
        max_seconds: The longest call. Then the agent says `time_up_goodbye` and hangs up.
        client_instructions: What becomes of the instructions that an OpenAI client sends.
        recogniser: Such as "deepgram/nova-3", an `EngineSpec` or an engine, instead of the setting.
        llm: The same for the chat model, such as "anthropic/MODEL".
        synthesiser: The same for the synthesiser, such as "cartesia/VOICE".
        voice: The synthesiser's voice, instead of the `voice` setting.
        language: What the caller speaks, as a code such as "en" or "de-AT"; or "auto". Phrases that
            are not given, such as `idle_prompt`, are in it.
        timezone: Such as "Europe/London". With one, the models are told the time as well as the date.
        vocabulary: Unusual words to listen for; or a mapping from each to how it is said.
        documents: A folder to answer from.
        name: Tells one business of a server from another, and is in each call's report.
        state: A class or function that makes each call's `ctx.state`.
        on_start: `async (ctx)`, run when the call connects. A returned string is the greeting.
        on_end: `async (ended)`, run once after the call. It may return the fields of the call's report.
        on_turn: `async (text, ctx)`, run once for each finished turn. A returned string is said
            instead of the model's reply.
        floor_policy: `async (floor)`, which decides when to speak in place of all turn-taking.
    """

    instructions: str
    _: KW_ONLY
    tools: Sequence[Any] = ()
    greeting: str | None = None
    greeting_interruptible: bool = True
    backchannels: bool = False
    idle_timeout: float | None = None
    idle_prompt: str | None = None
    idle_goodbye: str | None = None
    max_seconds: float | None = None
    time_up_goodbye: str | None = None
    client_instructions: Literal["ignore", "append", "replace"] = "ignore"
    recogniser: str | EngineSpec | OwnEngine | None = None
    llm: str | EngineSpec | OwnEngine | None = None
    synthesiser: str | EngineSpec | OwnEngine | None = None
    voice: str | None = None
    language: str = "en"
    timezone: str | None = None
    vocabulary: Sequence[str] | Mapping[str, str | None] = ()
    documents: str | Path | None = None
    name: str = ""
    state: Callable[[], Any] = dict
    on_start: Callable[[TurnContext[Any]], Awaitable[str | None]] | None = None
    on_turn: Callable[[str, TurnContext[Any]], Awaitable[str | None]] | None = None
    on_end: Callable[[EndedCall[Any]], Awaitable[Any]] | None = None
    floor_policy: Callable[[OpenFloor], Awaitable[None]] | None = None
    on_message: Any = None
    on_reply: Any = None
    eagerness: float | None = None
    silence_timeout: float | None = None
    longest_turn: float | None = None
    turns: Literal["auto", "manual"] = "auto"
    thinking_sound: str | Path | None = None

    def __post_init__(self) -> None:
        phrases = ("greeting", "idle_prompt", "idle_goodbye", "time_up_goodbye")
        for name in ("instructions", "language", "voice", "name", "timezone", *phrases):
            value = getattr(self, name)
            if not isinstance(value, str) and not (value is None and name in ("voice", "timezone", *phrases)):
                raise TypeError(f"{name} must be a string, not {type(value).__name__}")
        if not isinstance(self.tools, list | tuple):
            raise TypeError(f"tools must be a list, not {type(self.tools).__name__}")
        object.__setattr__(self, "tools", flattened(self.tools))
        for name in ("idle_timeout", "max_seconds"):
            seconds = getattr(self, name)
            if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
                raise ValueError(f"{name} must be a number of seconds above 0, not {seconds!r}")
        if self.client_instructions not in ("ignore", "append", "replace"):
            raise ValueError('client_instructions must be "ignore", "append" or "replace"')
        if not re.fullmatch(r"(?i)auto|[a-z]{2,3}([-_]\w+)*", self.language):
            raise ValueError(f'language must be a code such as "en" or "de-AT", not {self.language!r}')
        for name, parameters in HOOKS.items():
            if (hook := getattr(self, name)) is not None and not _is_hook(hook, parameters):
                raise TypeError(f"{name} must be written as `async def {name}({', '.join(parameters)})`")
        if not callable(self.state):
            raise TypeError("state must be a class or a function that makes a call's state")
        for role in CHOSEN_ROLES:
            object.__setattr__(self, role, _engine(role, getattr(self, role)))
        object.__setattr__(self, "vocabulary", _pronunciations(self.vocabulary))
        object.__setattr__(self, "timezone", self.timezone and _zone_name(self.timezone))
        object.__setattr__(self, "documents", self.documents and _folder(self.documents))


def chosen_engines(agent: Agent) -> dict[str, Any]:
    """Return the engines that an agent chooses, by role."""
    return {role: engine for role in CHOSEN_ROLES if (engine := getattr(agent, role))}


def taking_over(agent: Agent, earlier: Agent) -> Agent:
    """Return an agent with the engines of the one that hands it a call, where it chooses none."""
    kept = {role: each for role, each in chosen_engines(earlier).items() if not getattr(agent, role)}
    return replace(agent, **kept) if kept else agent


def _engine(role: str, given: object) -> object:
    if isinstance(given, str):
        return EngineSpec(given)
    if isinstance(given, EngineSpec) and given.named and given.model and role != "synthesiser":
        raise ValueError(f"{role} names two models: {given.named} and {given.model}")
    is_engine = not isinstance(given, type) and hasattr(given, "start") and hasattr(given, CHOSEN_ROLES[role])
    if not (is_engine or isinstance(given, EngineSpec | None)):
        raise TypeError(
            f'{role} must be "ENGINE/NAME", an EngineSpec or an engine, not {type(given).__name__}'
        )
    return given


def _pronunciations(vocabulary: object) -> dict[str, str | None]:
    words = dict.fromkeys(vocabulary) if isinstance(vocabulary, list | tuple | set) else vocabulary
    if not isinstance(words, Mapping) or not all(
        isinstance(word, str) and word.strip() and isinstance(said, str | None)
        for word, said in words.items()
    ):
        raise TypeError("vocabulary must be a list of words, or a mapping from each to how it is said")
    return dict(words)


@cache
def _zone_name(given: str) -> str:
    plain = given.strip().replace(" ", "_").lower()
    if not (name := next((name for name in available_timezones() if name.lower() == plain), None)):
        raise ValueError(f'timezone must be a name such as "Europe/London", not {given!r}')
    return name


def _folder(given: str | Path) -> Path:
    """Find a folder beside the agent file, which is first on `sys.path`, or in the working directory."""
    for folder in (Path(base, Path(given).expanduser()) for base in (sys.path[0], ".")):
        if folder.is_dir():
            return folder.resolve()
    raise ValueError(f"documents: there is no folder {given}")


def _is_hook(hook: Callable[..., object], parameters: Sequence[str]) -> bool:
    try:
        inspect.signature(hook).bind(*parameters)
    except TypeError:
        return False
    return inspect.iscoroutinefunction(hook) or inspect.iscoroutinefunction(type(hook).__call__)


def now_in(timezone: str | None) -> datetime:
    """Return the time in a zone, or in this machine's if none is given."""
    if timezone:
        return datetime.now(ZoneInfo(timezone))
    from tzlocal import get_localzone

    zone: tzinfo = get_localzone()
    return datetime.now(zone)
