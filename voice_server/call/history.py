"""The conversation as the caller experienced it, derived from the journal."""

from voice_server.engines.protocols import Message
from voice_server.journal.events import ReplyEnded, TurnEnded
from voice_server.journal.journal import Journal

BYTES_PER_TOKEN = 3  # on the safe side for English, about right for other scripts
TOKENS_PER_MESSAGE = 6
KEPT_SHARE = 0.6  # old turns go in large steps, so that the model's prompt cache rarely misses
# Some chat templates refuse a conversation that the assistant opens.
OPENING: Message = {"role": "user", "content": "(The call connects.)"}


class History:
    def __init__(self, journal: Journal, instructions: str, budget_tokens: int) -> None:
        self._journal = journal
        self._system = {"role": "system", "content": instructions}
        self._budget = max(budget_tokens - tokens_in(self._system), 0)
        self._messages: list[Message] = []
        self._events_read = 0
        self._first_in_prompt = 0

    @property
    def messages(self) -> list[Message]:
        """Everything said and heard. Roles alternate: neighbours from one speaker are joined."""
        for event in self._journal.events[self._events_read :]:
            if isinstance(event, TurnEnded):
                _append(self._messages, "user", event.text)
            elif isinstance(event, ReplyEnded):
                _append(self._messages, "assistant", event.heard)
        self._events_read = len(self._journal.events)
        return list(self._messages)

    def prompt(self, open_turn: str = "") -> list[Message]:
        """The instructions and the newest messages that fit, with words of a turn that has not ended."""
        recent = self.messages[self._first_in_prompt :]
        _append(recent, "user", open_turn)
        if tokens_in(OPENING, *recent) > self._budget:
            while len(recent) > 1 and (
                tokens_in(*recent) > KEPT_SHARE * self._budget or recent[0]["role"] != "user"
            ):
                del recent[0]
                self._first_in_prompt += 1
            room = max(self._budget - 3 * TOKENS_PER_MESSAGE, 1) * BYTES_PER_TOKEN
            recent = [m | {"content": m["content"].encode()[-room:].decode(errors="ignore")} for m in recent]
        if recent and recent[0]["role"] == "assistant":
            recent.insert(0, OPENING)
        return [self._system, *recent]


def tokens_in(*messages: Message) -> int:
    return sum(len(m["content"].encode()) // BYTES_PER_TOKEN + TOKENS_PER_MESSAGE for m in messages)


def _append(messages: list[Message], role: str, text: str) -> None:
    if not (text := text.strip()):
        return
    if messages and messages[-1]["role"] == role:
        text = f"{messages.pop()['content']} {text}"
    messages.append({"role": role, "content": text})
