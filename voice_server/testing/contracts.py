"""Checks that an engine behaves as the server expects, as in `check_engine("synthesiser", "mine")`."""

import asyncio
import io
import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from voice_server.audio.frames import CALLER_RATE, Samples, silence
from voice_server.engines import protocols
from voice_server.engines.checking import fault_of
from voice_server.engines.entries import call_entry, with_pictures
from voice_server.engines.plugins import load_plugin
from voice_server.engines.scheduler import Scheduler
from voice_server.engines.sight import CannotSee
from voice_server.engines.speaking import spoken, without_chance
from voice_server.engines.streaming_recognition import StreamingRecogniser
from voice_server.engines.streaming_synthesis import StreamingSynthesiser, Voiced, is_streaming
from voice_server.settings import Settings
from voice_server.understanding import queries

SENTENCE = "The train leaves at seven in the morning."
QUESTION: list[protocols.Message] = [
    {"role": "system", "content": "Answer briefly."},
    {"role": "user", "content": "What is the weather in Paris?"},
]
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = protocols.ToolSpec("weather", "Get the weather in a city.", CITY)
DEADLINE_SECONDS = 300
Think = Callable[[Sequence[protocols.Entry], Sequence[protocols.ToolSpec]], Awaitable[protocols.Thought]]


def check_engine(kind: str, name: str, **settings: Any) -> None:
    """Fetch, start, use and close an installed engine. Raise `AssertionError` with what it got wrong.

    `kind` is detector, turn detector, recogniser, chat model, reasoner, understanding, router, embedder
    or synthesiser.
    """

    async def run() -> None:
        async with aclosing(await _started(kind, name, chosen := Settings(**settings))) as engine:
            await asyncio.wait_for(CHECKS[kind](engine, chosen), DEADLINE_SECONDS)

    if (kind := kind.replace("_", " ").lower()) not in CHECKS:
        raise ValueError(f"kind must be one of: {', '.join(CHECKS)}")
    asyncio.run(run())


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise AssertionError(rule)


async def _started(kind: str, name: str, settings: Settings) -> Any:
    engine = load_plugin(kind, name)(settings, Scheduler())
    for files in engine.files():
        files.fetch()
        _require(files.is_ready(), f"{files.name} must be ready once it is fetched")
    await engine.start()
    fault = await fault_of(engine)
    _require(not fault, f"its own check finds: {fault}")
    return engine


async def _speech() -> Samples:
    settings = Settings(synthesiser="piper", voice=Settings.model_fields["voice"].default, engine_options={})
    settings = without_chance(settings)
    async with aclosing(await _started("synthesiser", "piper", settings)) as piper:
        return await spoken(piper, SENTENCE, settings.voice, CALLER_RATE)


async def _abandon(job: Awaitable[Any]) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(job, 0.002)


async def _detector(engine: protocols.Detector, settings: Settings) -> None:
    _require(engine.window > 0 and engine.window % 4 == 0, "window must be a multiple of 4")
    speech = await _speech()
    rows = speech[: len(speech) // engine.window * engine.window].reshape(-1, engine.window)
    together, one, other = await engine.open().score(rows), engine.open(), engine.open()
    apart, quiet = list[float](), list[float]()
    for row in rows:
        apart += await one.score(row[None])
        quiet += await other.score(silence(engine.window)[None])
    _require(
        len(together) == len(rows) and 0 <= min(together) <= max(together) <= 1, "each row gets a chance"
    )
    _require(np.allclose(together, apart, atol=0.02), "batching and other calls must change no score")
    _require(np.median(together) > 0.5 > max(quiet), "speech must score above a half, and silence below")


async def _turn_detector(engine: protocols.TurnDetector, settings: Settings) -> None:
    for audio in (speech := await _speech(), speech[:800], np.tile(speech, 6)):
        _require(0 <= await engine.finished(audio) <= 1, "audio of any length gets a chance")


async def _recogniser(engine: protocols.Recogniser, settings: Settings) -> None:
    speech = await _speech()
    with closing(engine.open("en")) as turn, closing(engine.open("en", ["Yes"], "Oslo.")) as quiet:
        for piece in np.array_split(speech, 7):
            turn.feed(piece)
            quiet.feed(silence(len(piece)))
        await _abandon(turn.partial())
        await _abandon(turn.flush())
        first = await turn.flush()
        _require(
            "train" in first.text.lower() and "morning" in first.text.lower(), f"it heard {first.text!r}"
        )
        _require(0 <= first.confidence <= 1, "confidence is from 0 to 1")
        _require(not (await quiet.flush()).text.strip(), "silence has no words, whatever another turn holds")
        turn.feed(speech[: len(speech) * 2 // 5])
        _require("morning" in (await turn.flush()).text.lower(), "audio after a flush adds to the same turn")
    if isinstance(engine, StreamingRecogniser):
        await _recognition_stream(engine, speech)


async def _recognition_stream(engine: StreamingRecogniser, speech: Samples) -> None:
    failures: list[Exception] = []
    async with aclosing(engine.connect("en", ["Oslo"], failures.append)) as stream:
        for number in (1, 2):
            stream.feed(silence(CALLER_RATE // 2))
            with closing(stream.open_turn(0)) as turn:
                for piece in np.array_split(speech, 20):
                    stream.feed(piece)
                    turn.extend()
                flushing = asyncio.create_task(turn.flush())
                while not (await asyncio.wait([flushing], timeout=0.1))[0]:  # a call's audio never stops
                    stream.feed(silence(CALLER_RATE // 10))
                text = flushing.result().text.lower()
                _require(
                    text.count("train") == 1, f"a turn has its own words only, and turn {number} had {text!r}"
                )
    _require(not failures, f"its stream failed: {failures}")


async def _chat_model(engine: protocols.ChatModel, settings: Settings) -> None:
    with closing(engine.open()) as chat:
        await chat.prefill(QUESTION)
        async with aclosing(chat.reply(QUESTION)) as dropped:
            await anext(dropped)
        pieces = [piece async for piece in chat.reply(QUESTION)]
        _require(all(isinstance(piece, str) for piece in pieces), "a reply is pieces of text")
        _require("".join(pieces).strip(), "it must still answer after a reply was dropped")
        if protocols.calls_tools(engine):
            await _chat_with_tools(chat)
        if protocols.sees(engine):
            await _chat_with_a_picture(engine, chat)


async def _chat_with_a_picture(engine: protocols.ChatModel, chat: protocols.Chat) -> None:
    from PIL import Image

    Image.new("RGB", (256, 256), "red").save(jpeg := io.BytesIO(), "JPEG")
    shown: protocols.Entry = {
        "role": "user",
        "content": with_pictures("Name this colour.", [jpeg.getvalue()]),
    }
    try:
        answer = "".join([piece async for piece in chat.reply([QUESTION[0], shown])])
    except CannotSee:
        _require(not protocols.sees(engine), "`sees` must be false once it has found that it cannot")
    except Exception as error:
        raise AssertionError(f"a model that `sees` must take a picture, but it raised {error!r}") from error
    else:
        _require(answer.strip(), "a model that `sees` must answer about a picture")


async def _chat_with_tools(chat: protocols.Chat) -> None:
    async def act(
        entries: Sequence[protocols.Entry], tools: Sequence[protocols.ToolSpec]
    ) -> protocols.Thought:
        pieces = [piece async for piece in chat.act(entries, tools)]
        text = "".join(piece for piece in pieces if isinstance(piece, str))
        return protocols.Thought(text, [piece for piece in pieces if isinstance(piece, protocols.ToolCall)])

    await _uses_a_tool(act)


async def _uses_a_tool(think: Think) -> None:
    calls = (await think(QUESTION, [WEATHER])).calls
    _require([call.name for call in calls] == ["weather"], "it must call the one tool that fits")
    _require("paris" in calls[0].arguments.lower(), "the arguments must hold what was asked for")
    # A call comes back with an id of the server's, and through JSON if it was stored. One that the server or
    # another model has made has no opaque data.
    for call in (
        replace(calls[0], id="a1b2c3d4e"),
        protocols.ToolCall("weather", '{"city": "Paris"}', "f5a6b7c8d"),
    ):
        made = {"role": "assistant", "content": None, "tool_calls": [call_entry(call)]}
        result = {"role": "tool", "tool_call_id": call.id, "content": "It is snowing in Paris."}
        answer = await think(json.loads(json.dumps([*QUESTION, made, result])), [WEATHER])
        _require(answer.text.strip() and not answer.calls, "it must answer in words once it has the result")


async def _reasoner(engine: protocols.Reasoner, settings: Settings) -> None:
    await engine.ready()
    await _abandon(engine.think(QUESTION, [WEATHER]))
    await _uses_a_tool(engine.think)
    verdict = await engine.judge("Name the city.", QUESTION[1]["content"], CITY)
    _require(isinstance(verdict, dict) and "city" in verdict, "a judgement must fit its schema")


async def _understanding(engine: protocols.Understanding, settings: Settings) -> None:
    asked = [
        queries.tool(text, WEATHER.name, WEATHER.description) for text in (QUESTION[1]["content"], "Hello.")
    ]
    labels = [(await engine.read(query)).label for query in asked]
    _require(labels == ["yes", "no"], "a request for a tool asks for it, and a greeting does not")
    long = await engine.read(queries.confirm("Yes. " * 5000, "Shall I go on?"))
    _require(abs(sum(long.chances.values()) - 1) < 0.01, "any text gives chances that add up to 1")


async def _router(engine: protocols.Router, settings: Settings) -> None:
    needs = [
        await engine.needs_tools(text, "Be brief.", [WEATHER]) for text in (QUESTION[1]["content"], "Hello.")
    ]
    _require(needs == [True, False], "a request for a tool needs it, and a greeting does not")


async def _embedder(engine: protocols.Embedder, settings: Settings) -> None:
    engine.load()
    _require(
        abs(np.linalg.norm(engine.vector(SENTENCE * 200)) - 1) < 0.01, "any text gives a vector of length 1"
    )
    near, far = (engine.nearest(SENTENCE, [text]) for text in ("When does the train go?", "Peel the onions."))
    _require(near > far, "like texts must be nearer than unlike ones")


async def _synthesiser(engine: protocols.Synthesiser, settings: Settings) -> None:
    voice = engine.voice_for("en", settings.voice)
    async with aclosing(engine.speak(SENTENCE, voice)) as dropped:
        await anext(dropped)
    seconds = []
    for text in ("...", "Yes", SENTENCE):
        chunks = [chunk async for chunk in engine.speak(text, voice)]
        for audio in (chunk.samples for chunk in chunks):
            _require(audio.dtype == np.float32 and audio.ndim == 1, "samples are mono float32")
            _require(np.all(np.abs(audio) <= 1.1), "samples are finite, and about -1 to 1")
        seconds.append(sum(len(chunk.samples) / chunk.rate for chunk in chunks))
        ends = [end for chunk in chunks for end in chunk.word_ends]
        _require(
            len(ends) in (0, len(text.split())) and ends == sorted(ends), "words end in order, or not at all"
        )
    _require(0 < seconds[1] < seconds[2], "a sentence takes longer than a word")
    if is_streaming(engine):
        await _speech_connection(engine, voice)


async def _speech_connection(engine: StreamingSynthesiser, voice: str) -> None:
    clauses = "The train leaves, ", "at seven in the morning. "
    async with aclosing(engine.connect(voice, "en")) as connection:
        with closing(connection.stream()) as dropped:
            dropped.write(SENTENCE + " ")
            async with aclosing(dropped.read()) as parts:
                await anext(parts)
        with closing(connection.stream()) as stream:
            stream.write(clauses[0])
            async with aclosing(stream.read()) as parts:
                heard = [await anext(parts)]  # before the rest of the text
                stream.write(clauses[1])
                stream.end()
                heard += [part async for part in parts]
    seconds = sum(len(part.samples) / part.rate for part in heard if isinstance(part, protocols.Speech))
    marks = [(part.characters, part.seconds) for part in heard if isinstance(part, Voiced)]
    _require(seconds > 0.5, "a stream must give its audio, also after another was dropped")
    _require(marks == sorted(marks), "marks come in order")
    _require(all(at <= len("".join(clauses)) for at, _ in marks), "marks lie within the stream's own text")


CHECKS: dict[str, Callable[[Any, Settings], Awaitable[None]]] = {
    "detector": _detector,
    "turn detector": _turn_detector,
    "recogniser": _recogniser,
    "chat model": _chat_model,
    "reasoner": _reasoner,
    "understanding": _understanding,
    "router": _router,
    "embedder": _embedder,
    "synthesiser": _synthesiser,
}
