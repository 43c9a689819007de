"""Makes the audio of one reply, from a model's words, from fixed words, from a sound or an audio model."""

import asyncio
import logging
import math
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from weakref import proxy

from voice_server.audio.frames import AGENT_RATE, Samples
from voice_server.audio.utterance import Utterance
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.engines.limits import SLICE, longest_reply, slices
from voice_server.engines.protocols import Piece, Thought, ToolCall
from voice_server.engines.read_pace import ReadPace
from voice_server.engines.retrying import pause_before_retry
from voice_server.engines.scheduler import Priority, working
from voice_server.engines.usage import metering, tokens_used
from voice_server.errors import ProviderError
from voice_server.journal.events import Generated, Span
from voice_server.journal.sink import EventSink
from voice_server.speaking.apology import add_apology
from voice_server.speaking.audio_model import Part
from voice_server.speaking.call_voice import CallVoice
from voice_server.speaking.checked_voicer import Check, CheckedVoicer
from voice_server.speaking.relaying import relay_into
from voice_server.speaking.reply_deadline import ReplyDeadline
from voice_server.speaking.reply_text import ReplyText
from voice_server.speaking.speech_text import Clause
from voice_server.speaking.voicer import PAUSED_STREAM_SECONDS, Delivery, Voicer
from voice_server.task_group import TaskGroup

log = logging.getLogger("voice_server")
ATTEMPTS = 2
OVERDUE = 0.8  # of `llm_timeout`, which leaves time to voice a word within it
LONGEST_FIXED = 50_000  # characters, or an hour of speech
LONGEST_HELD = 1_000  # characters of fixed words, that are voiced whole before any is played
SIGN_OF_LIFE_SECONDS = 0.5  # how often a stream that waits yields None, which puts off `llm_timeout`
SOUND_MARK = AGENT_RATE // 2  # a sound has no words to be confirmed by or to resume from, so it gets marks
Ask = Callable[[], AsyncGenerator[Piece]]
Estimate = Callable[[], int]  # of tokens, called only if the provider reports none


class AlreadyReported(Exception):
    """Raised by a source of words that has reported its own failure, and is not to be asked again."""


class Reply:
    """Fills one `utterance`, by one of `generate`, `say`, `play`, `apologise` and `relay`.

    Args:
        streamed: If not, the whole text is made first, then the whole audio.
        answers: Whether it answers a turn, so that the turn's gap ends with it.
        check: The author's `on_reply`. See `CheckedVoicer`, also for `voices_ahead`.
    """

    def __init__(
        self,
        events: EventSink,
        active: ActiveAgent,
        voice: CallVoice,
        number: int,
        *,
        streamed: bool,
        answers: bool = True,
        check: Check | None = None,
        voices_ahead: bool = False,
    ) -> None:
        # What the model wrote, as soon as it has finished. It is empty if there was no model, or it failed.
        self.thought: asyncio.Future[Thought] = asyncio.get_running_loop().create_future()
        self.adopted = asyncio.Event()  # it is no guess any more
        self.may_be_silent = False  # it has started tools, or is to tell results that can be said as they are
        self.agent, self.number, self._answers = active.agent, number, answers
        self._events, self._active, self._call_voice, self._words_taken = events, active, voice, 0
        self._delivery = Delivery(active.agent, voice.speaker, streamed, active.client.written)
        self._stage_since = self._checkable_since = events.now()
        self._stages_done: set[str] = set()
        own: Reply = proxy(self)  # a cycle would keep its audio until it is collected
        self._checked = check and CheckedVoicer(
            lambda: own._new_voicer(),
            check,
            active.language.spoken.code,
            self.adopted,
            lambda: own._hurry_if_stalled(),
            lambda: own._note_checked(),
            ahead=streamed and voices_ahead,
        )
        self._voicer = self._checked or self._new_voicer()
        self._text = ReplyText(
            self._voicer, self._delivery, active.language.spoken.code, lambda first: own._note_queued(first)
        )
        self._is_busy = False  # the model is writing, though there may be nothing to hear yet
        self._longest = longest_reply(active.settings.llm_max_tokens)
        self._piece_at, self._adopted_at, self._begun_at = 0.0, 0.0, asyncio.get_running_loop().time()
        self._deadline = ReplyDeadline(None, self._begun_at)

    @property
    def utterance(self) -> Utterance:
        return self._voicer.utterance

    @property
    def has_words(self) -> bool:
        return self._text.has_queued or bool(self._text.held)

    def take_words(self) -> str:
        """Return the words that have been queued since this was last called."""
        words, self._words_taken = self.utterance.words[self._words_taken :], len(self.utterance.words)
        return "".join(words)

    async def adopt(self) -> None:
        """Make the reply more than a guess, and return when its `utterance` may be played."""
        self.adopted.set()
        self._checkable_since = self._adopted_at = self._events.now()
        if self._checked:
            await self._checked.is_playable.wait()

    async def generate(
        self, ask: Ask, prompt_tokens: Estimate, *, guess: bool, patience: float | None
    ) -> None:
        """Voice what a model writes. `ask` makes the request, and is called again if that fails."""
        self._stage_since, self._deadline = self._events.now(), ReplyDeadline(patience, self._begun_at)
        async with TaskGroup() as group:
            attempts = ATTEMPTS if patience else 1
            writing = group.create_task(self._write(ask, prompt_tokens, attempts, guess=guess))
            waiting = group.create_task(self._end_long_silence(acknowledge=bool(patience)))
            voiced = await self._voicer.run()
            written = writing.done() and writing.result()
            writing.cancel()
            waiting.cancel()
        self._finish(apologise=not (voiced and written))

    async def say(self, text: str) -> None:
        self._stage_since = self._events.now()
        if len(text) > LONGEST_FIXED:
            log.warning("Only the first %d of a text's %d characters are said.", LONGEST_FIXED, len(text))
        clauses, pace = list[Clause](), ReadPace(2 * SLICE)
        for part in slices(text[:LONGEST_FIXED]):
            clauses += self._text.segmenter.feed(part)
            await pace.take(len(part))
        self._text.queue(clauses + self._text.segmenter.finish())
        self._voicer.close()
        if len(text) > LONGEST_HELD:
            self._voicer.voicing.release()
        self._finish(apologise=not await self._voicer.run())

    def play(self, sound: Samples) -> None:
        utterance = self.utterance
        utterance.add_audio(sound)
        utterance.word_ends += range(SOUND_MARK, len(sound), SOUND_MARK)
        utterance.add_words("" for _ in utterance.word_ends)
        self._finish(apologise=False)

    def apologise(self) -> None:
        self._finish(apologise=True)

    async def relay(self, parts: AsyncGenerator[Part]) -> bool:
        """Pass on an audio model's reply. Return False if it failed before a sound, and nothing was made."""
        utterance = self.utterance
        if not (thought := await relay_into(utterance, parts, self._events)):
            return False
        self.thought.set_result(thought)
        if thought.calls and not utterance.length:
            await self.say(self._acknowledgement)
        utterance.complete = True
        return True

    def _new_voicer(self) -> Voicer:
        self._stages_done.discard("first_audio")
        own: Reply = proxy(self)
        return Voicer(
            self._events,
            self._call_voice,
            self._delivery,
            Utterance(self.number, answers=self._answers),
            lambda: own._text.hurry(),
            lambda queued: own._stage_done("first_audio", queued),
        )

    def _hurry_if_stalled(self) -> None:
        if self._events.now() - self._piece_at >= PAUSED_STREAM_SECONDS:
            self._text.hurry()

    def _note_queued(self, is_first: bool) -> None:
        if is_first:
            self._checkable_since = self._events.now()
            self._stage_done("first_clause")
        if self._voicer.has_words_to_say and self._deadline.seconds_left < math.inf:
            self._deadline.put_off()

    def _note_checked(self) -> None:
        self._events.send(Span("on_reply", self._checkable_since, reply=self.number))
        self._stage_since = self._events.now()

    async def _end_long_silence(self, *, acknowledge: bool) -> None:
        """Once the reply is overdue, play what there is of it, or acknowledge for a model that is busy."""
        await self.adopted.wait()
        waited = self._events.now() - self._adopted_at
        await asyncio.sleep(OVERDUE * self._active.settings.llm_timeout - waited)
        if self._voicer.voicing.holds_back:
            self._voicer.voicing.release()
            self._text.release(self._text.segmenter.hurry())
        if not acknowledge or self._delivery.written:
            return
        while not (self._is_busy or self._text.has_begun):
            await asyncio.sleep(SIGN_OF_LIFE_SECONDS)
        if not self._text.has_begun:
            self._text.hurry()
        if not self._text.has_begun:
            self._text.acknowledge(self._acknowledgement)

    @property
    def _acknowledgement(self) -> str:
        return self._active.language.spoken.acknowledgements[0]

    async def _write(self, ask: Ask, prompt_tokens: Estimate, attempts: int, *, guess: bool) -> bool:
        reported: list[object] = []
        try:
            for attempts_left in reversed(range(attempts)):
                try:
                    self._conclude(await self._read_model(ask(), prompt_tokens, guess=guess))
                    return True
                except AlreadyReported:
                    self._drop_unfinished()
                    break
                except Exception as error:
                    # A provider words the same cause anew each time.
                    if (cause := getattr(error, "concerns", str(error))) not in reported:
                        self._events.report("chat model", error)
                    reported.append(cause)
                    self._drop_unfinished()
                    left = self._deadline.seconds_left
                    pause = pause_before_retry(error, at_most=left) if left > 0 else None
                    # Another try would say the words so far again.
                    if self._text.has_queued or pause is None or not attempts_left:
                        break
                if pause:
                    await asyncio.sleep(pause)
            return False
        finally:
            self._voicer.close()

    def _drop_unfinished(self) -> None:
        self._text.drop_unfinished()
        self._is_busy = False

    async def _read_model(
        self, pieces: AsyncGenerator[Piece], prompt_tokens: Estimate, *, guess: bool
    ) -> Thought:
        clock, text, calls = asyncio.get_running_loop().time, "", []
        since, count = clock(), 0
        try:
            with working(Priority.TURN) as work, metering() as used:
                async with self._deadline.kept(), aclosing(pieces):
                    async for piece in pieces:
                        self._stage_done("first_token", work.queued)
                        count, self._piece_at = count + 1, self._events.now()
                        text += piece if isinstance(piece, str) else ""
                        calls += [piece] if isinstance(piece, ToolCall) else []
                        await self._take(piece)
                        if self._text.characters > self._longest:
                            log.warning(
                                "A reply was cut off at %d characters. Raise llm_max_tokens.", self._longest
                            )
                            break
        finally:
            seconds = round(clock() - since, 4)
            tokens = tokens_used(used) or (prompt_tokens(), count)
            self._events.send(Generated(self.number, seconds, guess, *tokens))
        self._text.release(self._text.segmenter.finish())
        has_answered = self._text.has_queued and self._text.characters
        if not (has_answered or calls or self.may_be_silent):
            cause = "had nothing in it to say" if text.strip() else "was empty"
            raise ProviderError(f"Its reply {cause}.", "request")
        return Thought(text, calls)

    async def _take(self, piece: Piece) -> None:
        is_text, before = isinstance(piece, str), self._text.segmenter.answer_characters
        self._text.take(piece)
        # Code, a link or half a sentence is progress too, up to a reply's length. Thinking is none.
        is_progress = not is_text or before < self._text.segmenter.answer_characters <= self._longest
        self._is_busy |= is_progress
        if self._checked and not is_text:
            self._deadline.lift()
            await self._checked.catch_up()  # these words go into the history with the call
        if is_progress or self._text.held or self._voicer.has_words_to_say:
            self._deadline.put_off()

    def _conclude(self, thought: Thought) -> None:
        """Publish the thought. One that starts work without a word is given an acknowledgement."""
        clients = self._active.client.tools
        if not self.has_words and any(clients.topics or call not in clients for call in thought.calls):
            self._text.acknowledge(self._acknowledgement)
            thought = Thought(self._acknowledgement, thought.calls)
        self.thought.set_result(thought)

    def _finish(self, *, apologise: bool) -> None:
        if apologise:
            self.utterance.answers &= bool(self.utterance.length)
            add_apology(self._voicer.voicing, self._active, self._delivery.speaker.voice)
        self._voicer.voicing.finish()
        self._stage_done("first_audio")
        if self._checked:
            self._checked.is_playable.set()
        if not self.thought.done():
            self.thought.set_result(Thought())

    def _stage_done(self, stage: str, queued: float = 0.0) -> None:
        if stage not in self._stages_done:
            self._stages_done.add(stage)
            self._events.send(Span(stage, self._stage_since, round(queued, 4), self.number))
            self._stage_since = self._events.now()
