"""Starts this server or the Pipecat bot, on the models of a set-up."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from huggingface_hub import hf_hub_download

from voice_server.engines.plugins import load_plugin
from voice_server.engines.scheduler import Scheduler
from voice_server.errors import VoiceServerError
from voice_server.settings import Settings

from ..latency.servers import Server, running, served
from .capacity import MOST_CALLS
from .recogniser_endpoint import RESULT_SECONDS
from .stand_ins import StandIns

HELLO = Path(__file__).parents[2] / "examples/hello.py"
BOT = Path(__file__).with_name("pipecat_bot.py")
VOICES, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}


class SetUp(StrEnum):
    """Which of the models are scripted."""

    LOCAL = "local"  # none
    HOSTED = "hosted"  # the chat model
    STAND_INS = "stand-ins"  # the recogniser and the synthesiser too


@contextmanager
def voice_server(set_up: SetUp, models: StandIns) -> Iterator[Server]:
    """Run `examples/hello.py` within the block. Only the local set-up keeps the default call limit."""
    flags = ["--media-address=127.0.0.1", "--offers-per-minute=1000000"]
    if set_up is not SetUp.LOCAL:
        flags += [f"--llm-url={models.chat_url}", f"--max-calls={2 * MOST_CALLS}"]
    if set_up is SetUp.STAND_INS:
        flags += ["--recogniser=deepgram", f"--recogniser-url={models.recogniser_url}"]
        flags += ["--synthesiser=openai", f"--synthesiser-url={models.synthesiser_url}"]
        flags += ["--synthesiser-model=scripted"]
    with served(HELLO, flags) as server:
        yield _at_sdp_route(server)


@dataclass(frozen=True)
class Pipecat:
    """The Pipecat bot: the Python of its environment, and the Whisper that it uses."""

    python: Path
    whisper: str

    @contextmanager
    def __call__(self, set_up: SetUp, models: StandIns) -> Iterator[Server]:
        """Run the bot within the block, on the scripted chat model."""
        command = [str(self.python), "-P", str(BOT), "--port=0", f"--llm-url={models.chat_url}"]
        if set_up is SetUp.STAND_INS:
            command += [f"--recogniser-url={models.recogniser_url}", f"--result-seconds={RESULT_SECONDS}"]
            command += [f"--synthesiser-url={models.synthesiser_url}"]
        else:
            command += [f"--whisper={self._whisper_folder()}", f"--voice={_whole_voice()}"]
        with running(command, os.environ | OFFLINE | {"no_proxy": "127.0.0.1"}) as server:
            yield _at_sdp_route(server)

    def _whisper_folder(self) -> Path:
        settings = Settings(recogniser_model=self.whisper)
        with closing(Scheduler()) as scheduler:
            (files,) = load_plugin("recogniser", "faster-whisper")(settings, scheduler).files()
        return Path(files.fetch())


def _whole_voice() -> Path:
    """Return our default voice as it is published. Our own cache holds it split in two."""
    folder = Settings().cache_dir / "pipecat"
    for name in (VOICE, f"{VOICE}.json"):
        if not (folder / name).exists():
            try:
                hf_hub_download(VOICES, name, local_dir=folder)
            except Exception as error:
                raise VoiceServerError(f"Could not fetch {name} from {VOICES}: {error}") from error
    return folder / VOICE


def _at_sdp_route(server: Server) -> Server:
    return replace(server, url=f"{server.url.rstrip('/')}/calls")
