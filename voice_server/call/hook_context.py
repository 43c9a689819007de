"""The `ctx` of a hook, and the running of a hook with it."""

import asyncio
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager, closing, nullcontext
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from voice_server.agent import now_in
from voice_server.call.finished_turn import FinishedTurn, Words
from voice_server.conversation.read_only import read_only
from voice_server.errors import TimedOut, VoiceServerError
from voice_server.floor.actions import Phrase
from voice_server.journal.authoring import TurnRewritten
from voice_server.journal.events import Event, SayRequested, TurnEnded
from voice_server.journal.steering import HushRequested
from voice_server.languages.cues import has_question_mark
from voice_server.plain_text import without_surrogates
from voice_server.tasks.call_audience import CallParts
from voice_server.tasks.context import LONGEST_TEXT
from voice_server.tasks.tool_scope import REQUESTS_BURST, REQUESTS_PER_SECOND, TOO_FREQUENT
from voice_server.token_bucket import TokenBucket
from voice_server.tools.call_control import CallError, CallSide, RelayedControl
from voice_server.tools.conversation import Contributions, Image, RelayedConversation
from voice_server.tools.server_loop import ServerLoop
from voice_server.tools.stopwatch import Stopwatch
from voice_server.tools.threads import ToolThreads
from voice_server.turn_audio import TurnAudio

T = TypeVar("T")
DEADLINE_SECONDS = 30
PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class NewestTurn:
    number: int = 0
    audio: TurnAudio | None = None


@dataclass
class HookScope:
    """What the contexts of one call's hooks are made from."""

    parts: CallParts
    call_id: str
    state: object
    threads: ToolThreads
    control: CallSide = field(init=False)  # which runs a hook itself, so it is made later
    newest: NewestTurn = field(default_factory=NewestTurn)
    undecided: list[FinishedTurn] = field(default_factory=list)  # the turns that await their verdict
    turn_audio: Callable[[], TurnAudio | None] = lambda: None  # of the turn that is ending
    loop: ServerLoop = field(default_factory=ServerLoop)
    requests: TokenBucket = field(default_factory=lambda: TokenBucket(REQUESTS_PER_SECOND, REQUESTS_BURST))

    def read(self, event: Event) -> None:
        if isinstance(event, TurnEnded):
            self.newest = NewestTurn(event.turn, self.turn_audio() if event.source == "speech" else None)


class HookContext(RelayedConversation):
    """The `TurnContext` of one run of a hook, and the `Relay` behind its `call`.

    The hook may run in another thread, so whatever reads or changes the call goes through the server's loop.
    """

    def __init__(self, scope: HookScope) -> None:
        self._scope, self._parts = scope, scope.parts
        self.call_id, self.state = scope.call_id, scope.state
        self._pinned: NewestTurn | None = scope.newest  # until the hook returns, later turns do not move it
        self._stopwatch: Stopwatch | None = None
        # How the run went.
        self.failure: VoiceServerError | None = None
        self.has_spoken = self.has_asked = self.has_handed_over = False

    @property
    def call(self) -> RelayedControl:
        return RelayedControl(self._scope.control, self)

    @property
    def history(self) -> Sequence[Mapping[str, str]]:
        return read_only(self._scope.loop.call(lambda: self._parts.history.messages))

    @property
    def turn(self) -> int:
        return (self._pinned or self._scope.newest).number

    @property
    def audio(self) -> TurnAudio | None:
        return (self._pinned or self._scope.newest).audio

    @property
    def now(self) -> datetime:
        return now_in(self._parts.active.agent.timezone)

    @property
    def _contributions(self) -> Contributions | None:
        return self._scope.control.contributions

    def say(self, text: str, *, interruptible: bool = True, urgent: bool = False) -> None:
        if not isinstance(text, str):
            raise TypeError(f"say needs a string, not {type(text).__name__}")
        self.note_speaking(is_question=has_question_mark(text))
        if len(text) > LONGEST_TEXT:
            raise ValueError(f"say takes at most {LONGEST_TEXT:,} characters, and was given {len(text):,}")
        self.post(partial(self._say, text, interruptible=interruptible, urgent=urgent))

    def rewrite(self, text: str) -> None:
        raise CallError("ctx.rewrite works only while on_turn is running.")

    def post(self, job: Callable[[], None]) -> None:
        self._count_request()
        self._scope.loop.call(job)

    async def wait(self, job: Callable[[], Coroutine[Any, Any, T]]) -> T:
        async def with_deadline_paused() -> T:
            with self._stopwatch.stopped() if self._stopwatch else nullcontext():
                return await job()

        self._count_request()
        return await self._scope.loop.run(with_deadline_paused())

    def hold_keys(self) -> None:
        return  # a hook that decides on a turn holds them for as long as it runs

    def note_leaving(self) -> None:
        return

    def note_handed_over(self) -> None:
        self.has_handed_over = True

    def note_speaking(self, *, is_question: bool) -> None:
        self.has_spoken, self.has_asked = True, is_question

    @asynccontextmanager
    async def running(self, name: str, seconds: float = DEADLINE_SECONDS) -> AsyncIterator[asyncio.Timeout]:
        """Give the author's code in the block a deadline. If it fails, report that and set `failure`."""
        try:
            async with asyncio.timeout(seconds) as deadline:
                with closing(Stopwatch(deadline)) as self._stopwatch:
                    yield deadline
        except (GeneratorExit, KeyboardInterrupt):
            raise
        except BaseException as error:  # a library's `sys.exit` must not stop the server
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise  # it is no longer wanted. Any other cancellation is of a task that the hook awaited
            is_late = deadline.expired()
            self.failure = (
                TimedOut(f"It timed out; the limit is {seconds:g} s.") if is_late else _placed(error)
            )
            self._parts.events.report(name, self.failure)
        finally:
            self._pinned = None

    async def words_from(self, name: str, hook: Callable[[], Awaitable[object]]) -> Words:
        """Run `on_start` or `on_turn`, and return its words, or the apology if it fails."""
        async with self.running(name):
            with self._parts.keypad.holding():
                words = await self._scope.threads.hook(name, hook)
            if not isinstance(words, str | None):
                raise TypeError(f"{name} must return a string or None, not {type(words).__name__}")
            return words and self._parts.dictation.scrub(words)
        return Phrase.APOLOGY

    def _say(self, text: str, *, interruptible: bool, urgent: bool) -> None:
        text = self._parts.dictation.scrub(text)
        self._parts.events.send(
            SayRequested(text, interruptible, urgent, follows_answer=self._follows_answer)
        )

    def _count_request(self) -> None:
        if not self._scope.requests.spend():
            raise CallError(TOO_FREQUENT)


class OnTurnContext(HookContext):
    """The context of `on_turn`, which may also rewrite its turn."""

    def __init__(self, scope: HookScope, turn: FinishedTurn) -> None:
        super().__init__(scope)
        self._turn, self._history_then = turn, self._parts.history.messages

    @property
    def history(self) -> Sequence[Mapping[str, str]]:
        return read_only(self._history_then) if self._pinned else super().history

    @property
    def _deciding_turn(self) -> int | None:
        return self._turn.ended.turn if self._pinned else None

    def rewrite(self, text: str) -> None:
        if not self._pinned:
            super().rewrite(text)
        if not isinstance(text, str):
            raise TypeError(f"rewrite needs a string, not {type(text).__name__}")
        self.post(partial(self._rewrite, text))

    def _rewrite(self, text: str) -> None:
        if self._pinned and not self._turn.reopened:
            text = self._parts.dictation.hide_if_secret(without_surrogates(text.strip()))
            self._turn.ended = replace(self._turn.ended, text=text)
            self._parts.events.send(TurnRewritten(self._turn.ended.turn, text))
            self._history_then = self._parts.history.messages

    def note(self, text: str, *, image: Image | None = None) -> None:
        if not self._is_overtaken:
            super().note(text, image=image)

    def reply(self, instructions: str) -> None:
        if not self._is_overtaken:
            super().reply(instructions)

    @property
    def _is_overtaken(self) -> bool:
        """Whether the hook is still at work on half a turn, and will run again on all of it."""
        return bool(self._pinned) and self._turn.reopened


class OnReplyContext(HookContext):
    """The context of `on_reply`. Words ahead of its reply would have that made and checked again."""

    _follows_answer = True

    def _say(self, text: str, *, interruptible: bool, urgent: bool) -> None:
        with self._parts.events.deferred():
            if urgent and self._pinned:
                self._parts.events.send(HushRequested())
            super()._say(text, interruptible=interruptible, urgent=urgent)


def _placed(error: BaseException) -> VoiceServerError:
    """Return the error with the line of the author's code at which it went wrong."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not Path(frame.filename).is_relative_to(PACKAGE)][:1]
    place = "".join(f"{Path(frame.filename).name}, line {frame.lineno}: " for frame in own)
    return VoiceServerError(f"{place}{type(error).__name__}: {error}")
