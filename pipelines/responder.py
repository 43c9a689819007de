"""Owns the agent's side of a call: its one live reply, the author's hook, and the model's prompt cache."""

import asyncio
import traceback
from contextlib import suppress
from pathlib import Path

from voice_server.call.call import Call
from voice_server.engines.protocols import Chat, Message
from voice_server.engines.scheduler import Priority, working
from voice_server.errors import VoiceServerError
from voice_server.floor.actions import Phrase
from voice_server.journal.events import SayRequested, Span

from .reply import Reply
from .slot import Slot

HOOK_DEADLINE_SECONDS = 30


class _TurnContext:
    def __init__(self, call: Call) -> None:
        self._journal = call.journal
        self.call_id = call.id
        self.history = call.history.messages

    def say(self, text: str, *, interruptible: bool = True, urgent: bool = False) -> None:
        if not isinstance(text, str):
            raise TypeError(f"say needs a string, not {type(text).__name__}")
        self._journal.record(SayRequested(text, interruptible, urgent))


class Responder:
    def __init__(self, call: Call, group: asyncio.TaskGroup, chat: Chat, *, streamed: bool) -> None:
        self._call, self._group, self._chat, self._streamed = call, group, chat, streamed
        self._making, self._gating, self._prefilling = Slot(group), Slot(group), Slot(group)
        self._reply: Reply | None = None
        self._verdict: asyncio.Task[str | Exception | None] | None = None

    def prepare(self, number: int, open_turn: str) -> None:
        self._prefilling.cancel()
        self._reply = Reply(self._call, number, streamed=self._streamed)
        self._making.start(self._reply.generate(self._chat, self._call.history.prompt(open_turn)))

    def release(self) -> None:
        assert self._reply
        if self._verdict:
            self._gating.start(self._release_after(self._verdict, self._reply))
        else:
            self._call.playout.play(self._reply.utterance)

    def say(self, number: int, words: str | Phrase, *, answers: bool = False) -> None:
        agent = self._call.agent
        if isinstance(words, Phrase) and words is not Phrase.APOLOGY:
            words = agent.idle_prompt if words is Phrase.IDLE_PROMPT else agent.idle_goodbye
        self._reply = Reply(self._call, number, streamed=self._streamed, answers=answers)
        self._making.start(self._reply.say(words) if isinstance(words, str) else self._reply.apologise())
        self._call.playout.play(self._reply.utterance)

    def cancel(self) -> None:
        self._making.cancel()
        self._gating.cancel()
        self._call.playout.cut()

    def turn_ended(self, text: str) -> None:
        """The hook may act on the world, so it never sees a guess, and an interruption does not stop it."""
        if self._call.agent.on_turn:
            self._verdict = self._group.create_task(self._run_hook(text, _TurnContext(self._call)))

    def prefill(self, open_turn: str = "") -> None:
        if self._streamed and not self._making.busy and not self._prefilling.busy:
            self._prefilling.start(self._prefill(self._call.history.prompt(open_turn or "So")))

    def stop_prefill(self) -> None:
        self._prefilling.cancel()

    async def _prefill(self, messages: list[Message]) -> None:
        with working(Priority.AHEAD), suppress(Exception):  # a real fault shows when the reply is asked for
            await self._chat.prefill(messages)

    async def _run_hook(self, text: str, context: _TurnContext) -> str | Exception | None:
        assert self._call.agent.on_turn
        try:
            async with asyncio.timeout(HOOK_DEADLINE_SECONDS):
                verdict = await self._call.agent.on_turn(text, context)
            if not isinstance(verdict, str | None):
                raise TypeError(f"on_turn must return a string or None, not {type(verdict).__name__}")
        except Exception as error:
            self._call.report("on_turn", _placed(error))
            return error
        return verdict

    async def _release_after(self, hook: asyncio.Task[str | Exception | None], reply: Reply) -> None:
        number, since = reply.utterance.reply, self._call.journal.now()
        verdict = await asyncio.shield(hook)
        self._call.journal.record(Span("on_turn", since, reply=number))
        if verdict is None:
            self._call.playout.play(reply.utterance)
        elif isinstance(verdict, str):
            self.say(number, verdict, answers=True)
        else:
            self.say(number, Phrase.APOLOGY)


def _placed(error: Exception) -> VoiceServerError:
    """With the line of the author's hook at which it went wrong."""
    if isinstance(error, TimeoutError) and not error.args:
        return VoiceServerError(f"It timed out; the limit is {HOOK_DEADLINE_SECONDS} s.")
    frames = traceback.extract_tb(error.__traceback__)[1:2]
    place = "".join(f"{Path(frame.filename).name}, line {frame.lineno}: " for frame in frames)
    return VoiceServerError(f"{place}{type(error).__name__}: {error}")
