"""Pipecat, tuned for latency, behind an SDP route at /calls.

It runs in an environment of its own (`make pipecat`), and imports nothing from this repository.
"""

import argparse
import asyncio
import functools
import socket
import sys
from pathlib import Path
from typing import Any

import aioice.ice
import faster_whisper
import onnxruntime
import piper
import uvicorn
from fastapi import FastAPI, Request, Response
from loguru import logger
from pipecat.audio.turn.smart_turn.base_smart_turn import SmartTurnParams
from pipecat.audio.turn.smart_turn.local_smart_turn_v3 import LocalSmartTurnAnalyzerV3
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.audio.vad.vad_analyzer import VAD_STOP_SECS
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.services.deepgram.stt import DeepgramSTTService
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.services.piper.tts import PiperTTSService
from pipecat.services.whisper import stt as whisper
from pipecat.transports.base_transport import TransportParams
from pipecat.transports.smallwebrtc.connection import SmallWebRTCConnection
from pipecat.transports.smallwebrtc.transport import SmallWebRTCTransport
from pipecat.turns.user_start import MinWordsUserTurnStartStrategy
from pipecat.turns.user_stop import TurnAnalyzerUserTurnStopStrategy
from pipecat.turns.user_turn_strategies import UserTurnStrategies
from pipecat.workers.runner import WorkerRunner

INSTRUCTIONS = "You are a friendly voice assistant. Answer in one or two short spoken sentences."
LOOPBACK = "127.0.0.1"
RATE_IN, RATE_OUT = 16_000, 24_000
RESULT_MARGIN_SECONDS = 0.05


class PromptSynthesiser(OpenAITTSService):  # type: ignore[misc]
    """Pipecat's client of OpenAI's speech route, which plays after 0.1 s of audio instead of 0.5 s."""

    chunk_size = 2 * RATE_OUT // 10


def load_models_once() -> None:
    """Share the models between calls. Pipecat would load each again for every call, on its event loop."""
    whisper.WhisperModel = functools.cache(faster_whisper.WhisperModel)
    piper.PiperVoice.load = staticmethod(functools.cache(piper.PiperVoice.load))  # type: ignore[method-assign]
    new_session, sessions = onnxruntime.InferenceSession, dict[str, object]()

    def shared_session(path: object, **options: object) -> object:
        if str(path) not in sessions:
            sessions[str(path)] = new_session(path, **options)
        return sessions[str(path)]

    onnxruntime.InferenceSession = shared_session


def recogniser(options: argparse.Namespace) -> Any:
    if options.recogniser_url:
        # Pipecat gives up on a final transcript after this long, so it must cover the service's delay.
        patience = VAD_STOP_SECS + options.result_seconds + RESULT_MARGIN_SECONDS
        url = options.recogniser_url.removesuffix("/v1")
        return DeepgramSTTService(api_key="none", base_url=url, ttfs_p99_latency=patience)
    settings = whisper.WhisperSTTService.Settings(model=options.whisper)
    service = whisper.WhisperSTTService(device="cpu", compute_type="int8", settings=settings)
    greedy, model = {"beam_size": 1, "temperature": 0.0, "without_timestamps": True}, service._model
    model.transcribe = functools.partial(type(model).transcribe, model, **greedy)
    return service


def chat_model(options: argparse.Namespace) -> Any:
    settings = OpenAILLMService.Settings(
        model="local", system_instruction=INSTRUCTIONS, temperature=0.0, max_tokens=80
    )
    service = OpenAILLMService(base_url=options.llm_url, api_key="none", settings=settings)
    service.supports_developer_role = False
    return service


def synthesiser(options: argparse.Namespace) -> Any:
    if options.synthesiser_url:
        return PromptSynthesiser(api_key="none", base_url=options.synthesiser_url)
    settings = PiperTTSService.Settings(voice=options.voice.stem)
    return PiperTTSService(download_dir=options.voice.parent, settings=settings)


def turn_taking(options: argparse.Namespace) -> Any:
    analyser = LocalSmartTurnAnalyzerV3(params=SmartTurnParams(stop_secs=options.longest_wait))
    strategies = {"stop": [TurnAnalyzerUserTurnStopStrategy(turn_analyzer=analyser)]}
    if options.min_words:
        strategies["start"] = [MinWordsUserTurnStartStrategy(min_words=options.min_words)]
    return LLMUserAggregatorParams(
        vad_analyzer=SileroVADAnalyzer(), user_turn_strategies=UserTurnStrategies(**strategies)
    )


async def converse(connection: SmallWebRTCConnection, options: argparse.Namespace) -> None:
    params = TransportParams(audio_in_enabled=True, audio_out_enabled=True, audio_out_10ms_chunks=2)
    transport = SmallWebRTCTransport(webrtc_connection=connection, params=params)
    user, assistant = LLMContextAggregatorPair(LLMContext(), user_params=turn_taking(options))
    models = recogniser(options), user, chat_model(options), synthesiser(options)
    worker = PipelineWorker(
        Pipeline([transport.input(), *models, transport.output(), assistant]),
        params=PipelineParams(audio_in_sample_rate=RATE_IN, audio_out_sample_rate=RATE_OUT),
        enable_rtvi=False,
    )
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)

    async def hang_up(*_: object) -> None:
        await runner.cancel()

    transport.add_event_handler("on_client_disconnected", hang_up)
    await runner.run()


def application(options: argparse.Namespace) -> FastAPI:
    app, calls = FastAPI(), set[asyncio.Task[None]]()

    @app.post("/calls")
    async def answer(request: Request) -> Response:
        connection = SmallWebRTCConnection(ice_servers=[])
        await connection.initialize(sdp=(await request.body()).decode(), type="offer")
        calls.add(call := asyncio.create_task(converse(connection, options)))
        call.add_done_callback(calls.discard)
        return Response(connection.get_answer()["sdp"], 201, media_type="application/sdp")

    return app


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=7860, help="0 picks a free one")
    parser.add_argument("--llm-url", default="http://127.0.0.1:8099/v1")
    hearing = parser.add_mutually_exclusive_group(required=True)
    hearing.add_argument("--whisper", help="a CTranslate2 Whisper folder")
    hearing.add_argument("--recogniser-url", help="the base URL of a service with Deepgram's protocol")
    speaking = parser.add_mutually_exclusive_group(required=True)
    speaking.add_argument("--voice", type=Path, help="a Piper .onnx file")
    speaking.add_argument("--synthesiser-url", help="the base URL of a service with OpenAI's speech route")
    parser.add_argument("--result-seconds", type=float, default=0.15, help="that recogniser's delay")
    parser.add_argument("--longest-wait", type=float, default=1.0, help="seconds; Pipecat's own is 3")
    parser.add_argument("--min-words", type=int, help="words needed to interrupt (default: any speech)")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    logger.remove()
    logger.add(sys.stderr, level="WARNING")
    aioice.ice.get_host_addresses = lambda use_ipv4, use_ipv6: [LOOPBACK]
    load_models_once()
    for build in (recogniser, synthesiser, turn_taking):
        build(options)  # a model that cannot be loaded stops the bot now, and not each call
    listener = socket.create_server((LOOPBACK, options.port))
    print(f"Open http://{LOOPBACK}:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(application(options), log_level="warning")).run([listener])


if __name__ == "__main__":
    main()
