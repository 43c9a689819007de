"""Makes one reply: the model's words, cut into clauses, voiced into an utterance."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import aclosing, suppress

from voice_server.audio.frames import AGENT_RATE, silence
from voice_server.audio.playout import FRAME
from voice_server.audio.utterance import Utterance
from voice_server.call.call import Call
from voice_server.call.client_tools import pieces_for
from voice_server.call.history import tokens_in
from voice_server.engines.protocols import Chat, Entry, Piece, Speech, Thought, ToolCall
from voice_server.engines.scheduler import Priority, working
from voice_server.errors import TimedOut
from voice_server.journal.events import Generated, Span
from voice_server.speaking.speech_text import Clause, Segmenter, Verbatim, pronounced

from .audio_models.upstream import Part
from .relaying import relay
from .voicing import Voicing, clause_of

FIRST_WORDS, FIRST_WORDS_SMALL = 3, 2  # each token of the embedded model costs 25 ms or more
ATTEMPTS = 2
SECONDS_AHEAD = 3.0  # audio made further ahead than this is mostly wasted on an interruption
HURRY_SECONDS = 0.35  # with this little audio left, take the words there are
POLL_SECONDS = 0.05
PAUSED_STREAM_SECONDS = 0.25
SYNTHESIS_DEADLINE_SECONDS = 20


class Reply:
    """With `streamed` off, the whole text is made first, then the whole audio."""

    def __init__(
        self, call: Call, number: int, *, streamed: bool, answers: bool = True, guess: bool = False
    ) -> None:
        self.utterance = Utterance(number, answers=answers)
        # What the model wrote, as soon as it has finished. It stays open if the model fails.
        self.thought: asyncio.Future[Thought] = asyncio.get_running_loop().create_future()
        self._call, self._streamed, self._guess = call, streamed, guess
        self.agent, self._written, self._voice_name = call.agent, call.written, call.tongue.voice
        self._voicing = Voicing(self.utterance, hold_back=not streamed)
        self._clauses: asyncio.Queue[Clause | None] = asyncio.Queue()
        self._segmenter = self._new_segmenter()
        self._stage_since = call.journal.now()
        self._stages_done: set[str] = set()

    async def generate(self, chat: Chat, messages: Sequence[Entry]) -> None:
        self._stage_since = self._call.journal.now()
        async with asyncio.TaskGroup() as group:
            writing = group.create_task(
                self._write(lambda: pieces_for(self._call, chat, messages), tokens_in(*messages))
            )
            voiced = await self._voice()
            written = writing.done() and writing.result()
            writing.cancel()
        self._finish(apologise=not (voiced and written))

    async def relay(self, parts: AsyncGenerator[Part]) -> bool:
        """False if the audio model gave nothing, and the reply is still to be made."""
        if not (thought := await relay(self._call, self.utterance, parts)):
            return False
        self.thought.set_result(thought)
        if thought.calls and not self.utterance.length:
            await self.say(self._call.tongue.spoken.acknowledgements[0])
        self.utterance.complete = True
        return True

    async def say(self, text: str) -> None:
        self._stage_since = self._call.journal.now()
        self._queue(self._segmenter.feed(text) + self._segmenter.finish())
        self._clauses.put_nowait(None)
        self._finish(apologise=not await self._voice())

    async def apologise(self) -> None:
        self._finish(apologise=True)

    def _new_segmenter(self) -> Segmenter | Verbatim:
        if self._written:
            return Verbatim()
        first_words = FIRST_WORDS_SMALL if self._call.engines.chat_model.small else FIRST_WORDS
        return Segmenter(self._call.tongue.spoken.code, first_words if self._streamed else None)

    async def _write(self, ask: Callable[[], AsyncGenerator[Piece]], prompt_tokens: int) -> bool:
        try:
            for _ in range(ATTEMPTS):
                try:
                    await self._read_model(ask(), prompt_tokens)
                    return True
                except Exception as error:
                    self._call.report("chat model", error)
                    self._segmenter = self._new_segmenter()
                    if self.utterance.words:  # another try would say them again
                        break
            return False
        finally:
            self._clauses.put_nowait(None)

    async def _read_model(self, pieces: AsyncGenerator[Piece], prompt_tokens: int) -> None:
        patience, clock = self._call.settings.llm_timeout, asyncio.get_running_loop().time
        held: list[Clause] = []
        text, calls = "", []
        since, count = clock(), 0
        try:
            with working(Priority.TURN) as work:
                async with asyncio.timeout(patience) as deadline, aclosing(pieces):
                    async for piece in pieces:
                        self._stage_done("first_token", work.queued)
                        count += 1
                        if isinstance(piece, str):
                            text += piece
                            held += self._segmenter.feed(piece)
                        else:
                            calls += [piece] if isinstance(piece, ToolCall) else []
                            held += self._segmenter.hurry()
                        # Until there are words, tokens that only dribble do not count.
                        if held or self.utterance.words or not isinstance(piece, str):
                            deadline.reschedule(clock() + patience)
                        if self._streamed:
                            self._queue(held)
                            held = []
        except TimeoutError:
            raise TimedOut(f"It said nothing for {patience:g} s (the llm_timeout setting).") from None
        finally:
            seconds = round(clock() - since, 4)
            self._call.journal.record(
                Generated(self.utterance.reply, seconds, self._guess, prompt_tokens, count)
            )
        self._queue(held + self._segmenter.finish())
        clients = self._call.client_tools
        if not self.utterance.words and any(clients.topics or each not in clients for each in calls):
            segmenter = self._new_segmenter()
            self._queue(
                segmenter.feed(text := self._call.tongue.spoken.acknowledgements[0]) + segmenter.finish()
            )
        if not self.thought.done():
            self.thought.set_result(Thought(text, calls))

    def _queue(self, clauses: Iterable[Clause]) -> None:
        for clause in clauses:
            self._stage_done("first_clause")
            self.utterance.add_words(clause.pieces)
            self._clauses.put_nowait(clause)

    async def _voice(self) -> bool:
        try:
            while clause := await self._next_clause():
                await self._voice_clause(clause)
        except Exception as error:
            self._call.report("synthesiser", error)
            return False
        return True

    async def _next_clause(self) -> Clause | None:
        while self._streamed and self._clauses.empty():
            patience = PAUSED_STREAM_SECONDS
            if self.utterance.length:
                patience = max(self.utterance.seconds_ahead - HURRY_SECONDS, POLL_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    return await self._clauses.get()
            if self.utterance.seconds_ahead <= HURRY_SECONDS + POLL_SECONDS:
                self._queue(self._segmenter.hurry())
        return await self._clauses.get()

    async def _voice_clause(self, clause: Clause) -> None:
        call, utterance = self._call, self.utterance
        while self._streamed and utterance.seconds_ahead > SECONDS_AHEAD:
            await asyncio.sleep(utterance.seconds_ahead - SECONDS_AHEAD + POLL_SECONDS)
        self._voicing.begin(clause := pronounced(clause, self.agent.vocabulary))
        if self._written:  # one frame of silence starts it, and every word ends there
            self._voicing.add(Speech(silence(0 if utterance.word_ends else FRAME), AGENT_RATE))
            self._voicing.end()
            return
        speech = call.engines.synthesiser.speak(clause.spoken, self._voice_name)
        with working(self._urgency()) as work:
            async with asyncio.timeout(SYNTHESIS_DEADLINE_SECONDS), aclosing(speech):
                async for chunk in speech:
                    self._voicing.add(chunk)
                    if self._streamed:
                        self._stage_done("first_audio", work.queued)
                    work.priority = self._urgency()
        self._voicing.end()

    def _urgency(self) -> Priority:
        return Priority.DUE if self.utterance.seconds_ahead < 1 else Priority.AHEAD

    def _finish(self, *, apologise: bool) -> None:
        if apologise:
            self._voicing.abandon()
            self.utterance.answers &= bool(self.utterance.length)
            ready, own = self._call.engines.apologies, (self._call.tongue.apology, self._voice_name)
            text, voice = own if own in ready else next(iter(ready))
            clause = clause_of(text, after_words=bool(self.utterance.words))
            self.utterance.add_words(clause.pieces)
            self._voicing.begin(clause)
            for chunk in ready[text, voice]:
                self._voicing.add(chunk)
            self._voicing.end()
        self._voicing.finish()
        self._stage_done("first_audio")

    def _stage_done(self, stage: str, queued: float = 0.0) -> None:
        if stage not in self._stages_done:
            self._stages_done.add(stage)
            self._call.journal.record(Span(stage, self._stage_since, round(queued, 4), self.utterance.reply))
            self._stage_since = self._call.journal.now()
