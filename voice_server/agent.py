"""What an author writes."""

import inspect
import re
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass
from typing import Protocol


class TurnContext(Protocol):
    """What `on_turn` is told besides the caller's words."""

    @property
    def call_id(self) -> str: ...

    @property
    def history(self) -> list[dict[str, str]]:
        """What has been said and heard, as `role` and `content`, ending with this turn."""


@dataclass(frozen=True)
class Agent:
    """A voice agent.

    Args:
        instructions: The system prompt.
        greeting: Said as soon as the call connects.
        voice: The synthesiser's voice, instead of the `voice` setting.
        language: What the caller speaks, as a code such as "en" or "de-AT".
        on_turn: `async (text, ctx)`, run once for each finished turn. A returned string is said
            instead of the model's reply.
    """

    instructions: str
    _: KW_ONLY
    greeting: str | None = None
    voice: str | None = None
    language: str = "en"
    on_turn: Callable[[str, TurnContext], Awaitable[str | None]] | None = None

    def __post_init__(self) -> None:
        for name in ("instructions", "language", "greeting", "voice"):
            value = getattr(self, name)
            if not isinstance(value, str) and not (value is None and name in ("greeting", "voice")):
                raise TypeError(f"{name} must be a string, not {type(value).__name__}")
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
