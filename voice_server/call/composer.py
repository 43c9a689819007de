"""Chooses where a reply's words come from: fixed words, the documents, an audio model or the chat model."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from voice_server.audio.frames import silence
from voice_server.call.conductor import Conductor
from voice_server.call.contributions import samples_of
from voice_server.call.finished_turn import Words
from voice_server.call.llm_function import LlmFunctionRuns
from voice_server.call.on_reply import check_of
from voice_server.call.prompts import Prompts
from voice_server.call.routing import Routing
from voice_server.call.shared_parts import SharedParts
from voice_server.call.small import fast_model_for
from voice_server.call.summariser import Summariser
from voice_server.conversation.lines import tokens_in
from voice_server.conversation.prompt_notes import as_notes
from voice_server.conversation.retriever import Findings
from voice_server.engines.entries import with_picture_parts
from voice_server.engines.limits import LimitedChat, limited_text
from voice_server.engines.protocols import Chat, ChatModel, Entry, Piece, PrefillsWithTools
from voice_server.engines.scheduler import Priority, working
from voice_server.errors import TimedOut, VoiceServerError
from voice_server.floor.actions import Phrase
from voice_server.journal.events import CallConnected, Event, HandedOver, ReplyEnded, Retrieved, Span
from voice_server.journal.steering import ClientToolCalled
from voice_server.speaking.audio_model import AudioModel
from voice_server.speaking.reply import Reply
from voice_server.tasks.task import Task
from voice_server.turn_audio import TurnAudio

FUNCTION_LAG_SECONDS = 600  # by which an `llm` function, which may do slow work, can fall behind speech


class Composer:
    """Makes replies, and knows nothing of when they are heard. It holds the call's use of the chat model."""

    def __init__(
        self,
        parts: SharedParts,
        routing: Routing,
        conductor: Conductor,
        audio_model: AudioModel | None,
        *,
        streamed: bool,
    ) -> None:
        self._parts, self._events, self._active = parts, parts.events, parts.active
        self._tasks, self._routing, self._conductor = parts.tasks, routing, conductor
        self._audio_model, self._streamed = audio_model, streamed
        self._prompts = Prompts(parts.active, parts.history, parts.notes, conductor)
        self._summariser = Summariser(parts.events, parts.jobs, parts.active, parts.history)
        self._function = LlmFunctionRuns(parts.scope, parts.jobs, parts.floor)
        self._chat_model: ChatModel | None = None
        self._chat: Chat | None = None

    @property
    def wants_prefill(self) -> bool:
        is_spare = not self._active.engines.scheduler.load.sheds_partials
        return self._streamed and is_spare and not (self._audio_model and self._audio_model.is_up)

    @property
    def may_work_ahead(self) -> bool:
        """Whether a reply may be begun before the verdict on its turn."""
        return self._active.agent.speculate and not self._function.answers

    def new_reply(self, number: int, *, answers: bool, checked: bool, is_played: bool = False) -> Reply:
        """Return an empty reply. `on_reply` sees one that is `checked`. One that `is_played` is no guess."""
        agent = self._active.agent if is_played else self._function.agent
        return Reply(
            self._events,
            self._active,
            self._parts.voice,
            number,
            streamed=self._streamed,
            answers=answers,
            check=check_of(agent, self._parts.scope) if checked else None,
            voices_ahead=self._active.agent.speculate and not is_played,
        )

    def is_checked(self, notice: int | None) -> bool:
        """Return whether fixed words are a task's, and no question that must be heard word for word."""
        return any(each.number == notice and not each.whole for each in self._tasks.audience.notices)

    async def prefill(self, open_turn: str) -> None:
        """Have the chat model read the prompt so far, so that it starts sooner when it is asked."""
        with working(Priority.AHEAD), suppress(Exception):  # a real fault shows when the reply is asked for
            chat, prompt = self._open_chat(), self._prompts.so_far(open_turn if self.may_work_ahead else "")
            tools = [*self._conductor.tools, *self._active.client.tools.specs]
            if tools and isinstance(chat, PrefillsWithTools):
                await chat.prefill_with_tools([*map(with_picture_parts, prompt)], tools)
            else:
                await chat.prefill([*map(with_picture_parts, as_notes(prompt))])

    async def make(
        self, reply: Reply, words: Words, turn: str, is_open: Callable[[], bool] | None = None
    ) -> None:
        """Fill a reply with `words` or, if they are None, with an answer to `turn`.

        For a guess, `is_open` tells whether that turn is still unfinished, and so not in the history.
        """
        match words:
            case None if not is_open and self._conductor.has_left_turn and not self._parts.notes.wants_reply:
                await reply.say("")
            case None:
                await self._answer(reply, turn, is_open)
            case Phrase.APOLOGY:
                reply.apologise()
            case Phrase():
                name = "idle_prompt" if words is Phrase.IDLE_PROMPT else "idle_goodbye"
                await reply.say(getattr(self._active.agent, name) or self._active.phrase(name))
            case _:
                await reply.say(words)

    def read(self, event: Event) -> None:
        self._routing.read(event)
        self._conductor.read(event)
        self._function.read(event)
        if isinstance(event, CallConnected | HandedOver):  # so that no turn waits for a connection
            self._open_chat()
        if isinstance(event, ReplyEnded):
            self._summariser.catch_up()

    async def announce(self, reply: Reply, words: str | Phrase, notice: int | None, turn: str) -> None:
        """Fill a reply with fixed words, unless they stand for a sound, or a result that a model tells."""
        await reply.adopt()
        task = None if notice is None else self._tasks.audience.task_with_result(notice)
        if sound := self._parts.contributions.take_sound(notice):
            await self._play(reply, sound)
        elif task and self._conductor.tells(task):
            await self._generate(reply, None, lambda: "", [task])
            await self.start_tools(reply, turn)
        elif await self._retold_by_audio_model(reply, words):
            await self.start_tools(reply, turn)
        else:
            await self.make(reply, words, "")

    async def start_tools(self, reply: Reply, turn: str) -> None:
        """Pass on an adopted reply's calls of a client's functions, or those of an audio model."""
        thought, clients = await asyncio.shield(reply.thought), self._active.client.tools
        for call in [call for call in thought.calls if call in clients]:
            key = f"call_{secrets.token_hex(12)}"
            self._events.send(ClientToolCalled(key, call.name, call.arguments, reply.number))
        own = [call for call in thought.calls if call not in clients]
        if own and self._routing.audio_models_tools:
            task = self._tasks.delegate(turn or thought.text, replace(thought, calls=own))
            if task and self._audio_model:
                self._audio_model.started(task, own)

    def close(self) -> None:
        self._routing.close()
        if self._chat:
            self._chat.close()

    def _open_chat(self) -> Chat:
        """Return the call's chat with the active agent's model."""
        if (model := self._active.engines.chat_model) is not self._chat_model or not self._chat:
            if self._chat:
                self._chat.close()
            self._chat_model, self._chat = model, model.open()
        return self._chat

    async def _play(self, reply: Reply, sound: Path | TurnAudio) -> None:
        try:
            reply.play(await samples_of(sound))
        except VoiceServerError as error:
            self._events.report("sound", error)
            reply.play(silence(0))

    async def _retold_by_audio_model(self, reply: Reply, words: str | Phrase) -> bool:
        model = self._audio_model
        parts = model.retell(reply.number, words) if model and isinstance(words, str) else None
        return bool(parts and await reply.relay(parts))

    async def _answer(self, reply: Reply, turn: str, is_open: Callable[[], bool] | None) -> None:
        active, model = self._active, self._audio_model
        findings = await self._retrieve(turn, reply.number)
        is_on_demand = self._parts.notes.wants_reply and not turn  # which one that holds the floor ignores
        if model and model.answers() and not (model.holds_floor and is_on_demand):
            parts = model.respond(reply.number, self._prompts.for_audio_model(reply.number, findings))
            if await reply.relay(parts):
                return
        fast = fast_model_for(active.engines.chat_model)
        if self._function.answers:
            await self._run_function(reply, turn, findings)
        elif (
            findings
            and not self._routing.quotes_facts
            and (words := fast.answer_from(findings, active.language.spoken))
        ):
            await reply.say(words)
        else:
            open_turn = (lambda: turn if is_open() else "") if is_open else lambda: ""
            await self._generate(reply, findings, open_turn, answers=bool(turn), guess=bool(is_open))

    async def _run_function(self, reply: Reply, turn: str, findings: Findings | None) -> None:
        def prompt() -> list[Entry]:
            entries = self._prompts.for_reply(reply.number, findings, "", answers=bool(turn))
            return [*map(with_picture_parts, as_notes(entries))]

        def text() -> AsyncGenerator[str]:
            pieces = self._function.text_for(reply.number, turn, prompt)
            return limited_text(pieces, self._active.settings.llm_max_tokens, FUNCTION_LAG_SECONDS)

        reply.may_be_silent = True
        await reply.generate(text, lambda: tokens_in(*self._prompts.so_far("")), guess=False, patience=None)

    async def _generate(
        self,
        reply: Reply,
        findings: Findings | None,
        open_turn: Callable[[], str],
        results: Sequence[Task] = (),
        *,
        answers: bool = True,
        guess: bool = False,
    ) -> None:
        """Have the chat model write a reply. Each request has a new prompt, since tools add to it."""
        active, conductor, prompt = self._active, self._conductor, list[Entry]()

        def ask() -> AsyncGenerator[Piece]:
            nonlocal prompt
            prompt = self._prompts.for_reply(reply.number, findings, open_turn(), answers=answers)
            chat = LimitedChat(self._open_chat(), active.settings)
            return fast_model_for(active.engines.chat_model).ask(active, chat, prompt, conductor.tools)

        request = partial(conductor.converse, reply, ask, results) if conductor.is_in_charge else ask
        await reply.generate(
            request, lambda: tokens_in(*prompt), guess=guess, patience=active.settings.llm_timeout
        )

    async def _retrieve(self, turn: str, number: int) -> Findings | None:
        if not turn or not (retriever := self._active.retriever):
            return None
        since, patience = self._events.now(), self._active.settings.llm_timeout / 2
        try:
            async with asyncio.timeout(patience):
                findings = await asyncio.shield(retriever.look_up(turn))
        except TimeoutError:
            self._events.report("documents", TimedOut(f"The search took more than {patience:g} s."))
            return None
        except Exception as error:
            self._events.report("documents", error)
            return None
        self._events.send(Span("retrieval", since, reply=number))
        self._events.send(Retrieved(number, tuple(dict.fromkeys(each.source for each in findings.passages))))
        return findings
