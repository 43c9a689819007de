"""What an author writes."""

import inspect
import math
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Protocol

from voice_server.tools.call_control import CallControl
from voice_server.tools.tool import flattened


class TurnContext(Protocol):
    """What `on_turn` gets besides the caller's words. It may be kept, and used until the call ends."""

    @property
    def call_id(self) -> str: ...

    @property
    def call(self) -> CallControl:
        """Who is calling, keys, transfer and hanging up."""

    @property
    def history(self) -> list[dict[str, str]]:
        """What has been said and heard, as `role` and `content`, ending with this turn."""

    @property
    def state(self) -> dict[str, Any]:
        """Shared by all tools and hooks of one call."""

    def say(self, text: str, *, interruptible: bool = True, urgent: bool = False) -> None:
        """Has the agent say this once the floor is free, or at once if an answer is still being made.

        Urgent words take the floor from whoever has it, and cannot be interrupted.
        """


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
        voice: The synthesiser's voice, instead of the `voice` setting.
        language: What the caller speaks, as a code such as "en" or "de-AT".
        on_turn: `async (text, ctx)`, run once for each finished turn. A returned string is said
            instead of the model's reply.
    """

    instructions: str
    _: KW_ONLY
    tools: Sequence[Any] = ()
    greeting: str | None = None
    greeting_interruptible: bool = True
    backchannels: bool = False
    idle_timeout: float | None = None
    idle_prompt: str = "Are you still there?"
    idle_goodbye: str = "I can't hear you, so I'll hang up now. Goodbye."
    max_seconds: float | None = None
    time_up_goodbye: str = "We are out of time, so I have to hang up now. Goodbye."
    client_instructions: Literal["ignore", "append", "replace"] = "ignore"
    voice: str | None = None
    language: str = "en"
    on_turn: Callable[[str, TurnContext], Awaitable[str | None]] | None = None

    def __post_init__(self) -> None:
        phrases = ("greeting", "idle_prompt", "idle_goodbye", "time_up_goodbye")
        for name in ("instructions", "language", "voice", *phrases):
            value = getattr(self, name)
            if not isinstance(value, str) and not (value is None and name in ("greeting", "voice")):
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
        if not re.fullmatch(r"[A-Za-z]{2,3}([-_]\w+)*", self.language):
            raise ValueError(f'language must be a code such as "en" or "de-AT", not {self.language!r}')
        if self.on_turn is not None and not _is_turn_hook(self.on_turn):
            raise TypeError("on_turn must be written as `async def on_turn(text, ctx)`")


def _is_turn_hook(hook: Callable[..., object]) -> bool:
    try:
        inspect.signature(hook).bind("text", "ctx")
    except TypeError:
        return False
    return inspect.iscoroutinefunction(hook) or inspect.iscoroutinefunction(type(hook).__call__)


def base_language(agent: Agent) -> str:
    """The agent's language without its region: "de" for "de-AT"."""
    return re.split("[-_]", agent.language)[0].lower()
