"""An English speaking tutor with a page of its own: `uvicorn --app-dir examples/tutor tutor:app`."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import learners
from fastapi import FastAPI
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.staticfiles import StaticFiles
from scores import Card, score_fluency, score_phrase, words_in

from voice_server import Agent, CallInfo, EndedCall, TurnContext
from voice_server.embedding import mount

INSTRUCTIONS = (
    "You are a friendly English tutor, chatting with a learner. "
    "Answer in one short, simple sentence, and then ask them one easy question about what they said."
)
FOLLOW_UP = "What else have you done today?"
QUESTION = "Tell me about a place that you love, and why."
PHRASE = "I would like a table for two by the window."
WARM_UP_TURNS, FEWEST_WORDS = 2, 10


@dataclass(frozen=True)
class Stage:
    name: str
    task: str  # shown on the page
    opening: str  # said
    silence_timeout: float | None = None  # None leaves the end of a turn to the server
    longest_turn: float | None = None


STAGES = WARM_UP, LONG_ANSWER, REPEAT, WRAP_UP = (
    Stage("Warm-up", "How is your day going?", "How is your day going?"),
    Stage("Long answer", QUESTION, f"Now take your time. {QUESTION}", silence_timeout=5, longest_turn=180),
    Stage("Repeat", PHRASE, f"Now repeat after me. {PHRASE}"),
    Stage("Wrap-up", "Well done! Stay and chat, or end the lesson.", "That's our lesson. Any questions?"),
)


@dataclass
class Lesson:
    last_time: dict[str, Card]  # by the name of the stage, as `cards` is
    cards: dict[str, Card] = field(default_factory=dict)
    stage: Stage = WARM_UP
    stage_of_turn: dict[int, Stage] = field(default_factory=dict)
    needs_question: bool = False


Context = TurnContext[Lesson]


def enter(stage: Stage, ctx: Context) -> str:
    """Move the lesson, its patience and its page to a stage, and return the words that open it."""
    ctx.state.stage = stage
    ctx.call.update(silence_timeout=stage.silence_timeout, longest_turn=stage.longest_turn)
    names = [each.name for each in STAGES]
    ctx.send("stage", {"name": stage.name, "task": stage.task, "wait": stage.silence_timeout, "all": names})
    return stage.opening


def after(stage: Stage) -> Stage:
    return STAGES[STAGES.index(stage) + 1]


async def on_start(ctx: Context) -> str:
    hello = "Welcome back!" if ctx.history else "Hello, I am your English tutor."
    if (card := ctx.state.last_time.get(LONG_ANSWER.name)) and (pace := card["scores"].get("words a minute")):
        hello += f" Last time you spoke at {pace} words a minute."
    return f"{hello} {enter(WARM_UP, ctx)}"


async def on_turn(text: str, ctx: Context) -> str | None:
    """Script the exercises, and leave the small talk to the model."""
    lesson = ctx.state
    # If the learner had not finished after all, this runs again with the same `ctx.turn` and all their words.
    stage = lesson.stage_of_turn.setdefault(ctx.turn, lesson.stage)
    if stage is WRAP_UP or (stage is WARM_UP and ctx.turn < WARM_UP_TURNS):
        return None
    if stage is WARM_UP:
        return f"Thank you. {enter(LONG_ANSWER, ctx)}"
    if stage is LONG_ANSWER and len(words_in(text)) < FEWEST_WORDS:
        return f"Try a few whole sentences. {QUESTION}"
    if stage is LONG_ANSWER:
        card = await asyncio.to_thread(score_fluency, text, ctx.audio)
    else:
        card = score_phrase(text, PHRASE)
    lesson.cards[stage.name], before = card, lesson.last_time.get(stage.name)
    ctx.send("card", {"turn": ctx.turn, "title": stage.name, **card, "before": before and before["scores"]})
    return f"{card['remark']} {enter(after(stage), ctx)}"


async def on_event(event: Any, ctx: Context) -> None:
    """Keep the warm-up going, since a small model often forgets to ask anything."""
    lesson, is_quiet = ctx.state, event.type == "floor" and event.state == "idle"
    if event.type == "reply_ended":
        lesson.needs_question = bool(event.heard) and not event.cut and "?" not in event.heard
    elif is_quiet and lesson.stage is WARM_UP and lesson.needs_question:
        ctx.say(FOLLOW_UP)


async def on_message(name: str, data: object, ctx: Context) -> None:
    """Skip the stage that the page names, if that is the present one. A page can send anything, and twice."""
    stage = ctx.state.stage
    if name == "skip" and data == stage.name and stage is not WRAP_UP:
        ctx.say(enter(after(stage), ctx), urgent=True)


async def on_end(ended: EndedCall[Lesson]) -> None:
    if ended.info.caller and ended.state.stage_of_turn:
        cards = ended.state.last_time | ended.state.cards
        await asyncio.to_thread(learners.remember, ended.info.caller, ended.transcript, cards)


async def agent(call: CallInfo) -> Agent:
    history, cards = await asyncio.to_thread(learners.recall, call.caller)
    return Agent(
        INSTRUCTIONS,
        history=history,
        state=lambda: Lesson(cards),
        on_start=on_start,
        on_turn=on_turn,
        on_event=on_event,
        on_message=on_message,
        on_end=on_end,
    )


app = FastAPI(title="Tutor", openapi_url=None)
# Anyone who reaches this may call, so it answers only as localhost. To publish it, give mount `authenticate`.
app.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", "127.0.0.1"])
mount(app, "/voice", agent, allow_no_key=True)
app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
