"""What an agent's hooks are given."""

from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import datetime
from typing import Protocol

from voice_server.call_info import State
from voice_server.tools.call_control import CallControl
from voice_server.tools.conversation import Conversation
from voice_server.turn_audio import TurnAudio


class TurnContext(Conversation, Protocol[State]):
    """The `ctx` of a hook, or of a function that is the `llm`. It may be kept until the call ends."""

    @property
    def call_id(self) -> str: ...

    @property
    def call(self) -> CallControl:
        """Who is calling, keys, changes to the agent, transfer and hanging up."""

    @property
    def history(self) -> Sequence[Mapping[str, str]]:
        """What has been said and heard, as `role` and `content`. In `on_turn`, it ends with this turn."""

    @property
    def turn(self) -> int:
        """The number of the caller's newest finished turn, from 1. A reopened turn keeps its number."""

    @property
    def audio(self) -> TurnAudio | None:
        """That turn's sound, unless it was typed or holds a secret."""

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

    def rewrite(self, text: str) -> None:
        """In `on_turn`, replace the turn for models, tools and the transcript. Empty text removes it."""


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
