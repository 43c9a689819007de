"""The conversation as the caller experienced it, derived from the journal."""

from collections.abc import Iterable
from itertools import groupby

from voice_server.call.digest import digest
from voice_server.engines.protocols import Message
from voice_server.engines.tokens import BYTES_PER_TOKEN
from voice_server.journal.events import ReplyEnded, TurnEnded, TurnReopened
from voice_server.journal.journal import Journal

TOKENS_PER_MESSAGE = 6
DIGEST_SHARE = 0.15
KEPT_SHARE = 0.5  # old turns go in large steps, so that the model's prompt cache rarely misses
# Some chat templates refuse a conversation that the assistant opens or closes.
OPENING: Message = {"role": "user", "content": "(The call connects.)"}
GO_ON: Message = {"role": "user", "content": "(Now answer what I said before that.)"}


class History:
    def __init__(self, journal: Journal, instructions: str, budget_tokens: int) -> None:
        self._journal = journal
        self._system = {"role": "system", "content": instructions}
        self._budget = max(budget_tokens - tokens_in(self._system), 0)
        self._said: list[Message] = []
        self._events_read = 0
        self._first_in_prompt = 0
        self._digest: list[Message] = []

    @property
    def messages(self) -> list[Message]:
        """Everything said and heard. Roles alternate: neighbours from one speaker are joined."""
        return _joined(said for said in self._caught_up() if said["role"] != "note")

    def note(self, text: str) -> None:
        """Something for the model to know from here on, that nobody has said."""
        self._caught_up().append({"role": "note", "content": f"({text})"})

    def prompt(self, open_turn: str = "") -> list[Message]:
        """The instructions and the newest messages that fit, with words of a turn that has not ended."""
        recent = self._caught_up()[self._first_in_prompt :]
        if open_turn:
            recent.append({"role": "user", "content": open_turn})
        if tokens_in(OPENING, GO_ON, *self._digest, *recent) > self._budget:
            while len(recent) > 1 and (
                tokens_in(*recent) > KEPT_SHARE * self._budget or recent[0]["role"] != "user"
            ):
                del recent[0]
                self._first_in_prompt += 1
            dropped = (m["content"] for m in self._said[: self._first_in_prompt] if m["role"] == "user")
            kept = digest(dropped, int(DIGEST_SHARE * self._budget * BYTES_PER_TOKEN))
            self._digest = [{"role": "user", "content": kept}] if kept else []
            fixed = tokens_in(OPENING, GO_ON, *self._digest) + TOKENS_PER_MESSAGE
            room = max(self._budget - fixed, 1) * BYTES_PER_TOKEN
            recent = [m | {"content": m["content"].encode()[-room:].decode(errors="ignore")} for m in recent]
        recent = self._digest + [m | {"role": "user"} if m["role"] == "note" else m for m in recent]
        if recent and recent[0]["role"] == "assistant":
            recent.insert(0, OPENING)
        if recent and recent[-1]["role"] == "assistant":
            recent.append(GO_ON)
        return [self._system, *_joined(recent)]

    def _caught_up(self) -> list[Message]:
        for event in self._journal.events[self._events_read :]:
            match event:
                case TurnEnded(text=text):
                    self._said.append({"role": "user", "content": text.strip()})
                case ReplyEnded(heard=heard) if heard.strip():
                    self._said.append({"role": "assistant", "content": heard.strip()})
                case TurnReopened():
                    last = max(index for index, said in enumerate(self._said) if said["role"] == "user")
                    del self._said[last]
                    self._first_in_prompt = min(self._first_in_prompt, last)
        self._events_read = len(self._journal.events)
        return self._said


def tokens_in(*messages: Message) -> int:
    return sum(len(m["content"].encode()) // BYTES_PER_TOKEN + TOKENS_PER_MESSAGE for m in messages)


def _joined(said: Iterable[Message]) -> list[Message]:
    return [
        {"role": role, "content": " ".join(message["content"] for message in run)}
        for role, run in groupby(said, key=lambda message: message["role"])
    ]
