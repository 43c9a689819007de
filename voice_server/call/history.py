"""The conversation as the caller experienced it, derived from the journal."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from voice_server.call.digest import digest
from voice_server.engines.protocols import GO_ON, OPENING, Message
from voice_server.engines.tokens import BYTES_PER_TOKEN
from voice_server.journal.events import NoticeTaken, ReplyEnded, Routed, TurnEnded, TurnReopened
from voice_server.journal.journal import Journal

TOKENS_PER_MESSAGE = 6
DIGEST_SHARE = 0.15
KEPT_SHARE = 0.5  # old turns go in large steps, so that the model's prompt cache rarely misses


@dataclass(eq=False)
class _Line:
    role: str
    text: str
    said: bool = True
    prompted: bool = True

    @property
    def is_turn(self) -> bool:
        return self.said and self.role == "user"

    @property
    def message(self) -> Message:
        return {"role": self.role, "content": self.text}


class History:
    """With `talk_only`, the prompt leaves out the turns that went to tasks, and all that was said for them.

    A small model that sees an unanswered request makes up its result, or apologises for it.
    """

    def __init__(self, journal: Journal, instructions: str, budget_tokens: int, *, talk_only: bool = False):
        self._journal, self._talk_only = journal, talk_only
        self._system = {"role": "system", "content": instructions}
        self._budget = max(budget_tokens - tokens_in(self._system), 0)
        self._lines: list[_Line] = []
        self._events_read = 0
        self._about_work = False  # the agent's next words are
        self._first_in_prompt = 0
        self._digest: list[Message] = []

    @property
    def messages(self) -> list[Message]:
        """Everything said and heard. Roles alternate: neighbours from one speaker are joined."""
        return _joined(line.message for line in self._caught_up() if line.said)

    def note(self, text: str, role: str = "user") -> None:
        """Something for the model to know from here on, that was not said just so."""
        self._caught_up().append(_Line(role, text, said=False))

    def prompt(self, open_turn: str = "") -> list[Message]:
        """The instructions and the newest messages that fit, with words of a turn that has not ended."""
        lines = [line for line in self._caught_up()[self._first_in_prompt :] if line.prompted]
        recent = [line.message for line in lines] + (
            [{"role": "user", "content": open_turn}] if open_turn else []
        )
        if tokens_in(OPENING, GO_ON, *self._digest, *recent) > self._budget:
            recent = self._compacted(recent, lines)
        recent = self._digest + recent
        if recent and recent[0]["role"] == "assistant":
            recent.insert(0, OPENING)
        if recent and recent[-1]["role"] == "assistant":
            recent.append(GO_ON)
        return [self._system, *_joined(recent)]

    def _compacted(self, recent: list[Message], lines: list[_Line]) -> list[Message]:
        while len(recent) > 1 and (
            tokens_in(*recent) > KEPT_SHARE * self._budget or recent[0]["role"] != "user"
        ):
            del recent[0]
            self._first_in_prompt = self._lines.index(lines.pop(0), self._first_in_prompt) + 1
        dropped = (
            line.text for line in self._lines[: self._first_in_prompt] if line.is_turn and line.prompted
        )
        kept = digest(dropped, int(DIGEST_SHARE * self._budget * BYTES_PER_TOKEN))
        self._digest = [{"role": "user", "content": kept}] if kept else []
        fixed = tokens_in(OPENING, GO_ON, *self._digest) + TOKENS_PER_MESSAGE
        room = max(self._budget - fixed, 1) * BYTES_PER_TOKEN
        return [m | {"content": m["content"].encode()[-room:].decode(errors="ignore")} for m in recent]

    def _caught_up(self) -> list[_Line]:
        for event in self._journal.events[self._events_read :]:
            match event:
                case TurnEnded(text=text):
                    self._lines.append(_Line("user", text.strip()))
                    self._about_work = False
                case Routed(route=route) if self._talk_only and route != "chat":
                    self._lines[self._last_turn()].prompted, self._about_work = False, True
                case NoticeTaken():
                    self._about_work = self._talk_only
                case ReplyEnded(heard=heard) if heard.strip():
                    self._lines.append(_Line("assistant", heard.strip(), prompted=not self._about_work))
                case TurnReopened():
                    del self._lines[last := self._last_turn()]
                    self._first_in_prompt = min(self._first_in_prompt, last)
        self._events_read = len(self._journal.events)
        return self._lines

    def _last_turn(self) -> int:
        return max(index for index, line in enumerate(self._lines) if line.is_turn)


def tokens_in(*messages: Message) -> int:
    return sum(len(m["content"].encode()) // BYTES_PER_TOKEN + TOKENS_PER_MESSAGE for m in messages)


def _joined(said: Iterable[Message]) -> list[Message]:
    return [
        {"role": role, "content": " ".join(message["content"] for message in run)}
        for role, run in groupby(said, key=lambda message: message["role"])
    ]
