"""Rows in which a model never stops, an index is damaged, or the author's code or settings are broken."""

import asyncio
import os
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from subprocess import PIPE

from benchmarks.bystander.faulty_endpoint import FAULTS, faulty_endpoint
from benchmarks.bystander.row import Options, Row, Scene, WrongOutcome, event_on, expect, with_settings
from voice_server import Agent
from voice_server.audio.frames import AGENT_RATE, silence
from voice_server.engines.engines import Engines
from voice_server.engines.plugins import engine_for
from voice_server.engines.protocols import Message, Speech
from voice_server.settings import Settings
from voice_server.testing import FakeChatModel, FakeSynthesiser

LLM_TIMEOUT, SLACK_SECONDS = Settings.model_fields["llm_timeout"].default, 0.3
TALKING = ("words", "giant-chunk")  # which are cut off, and then take minutes to say
AT_ONCE = 3
FOLDERS, FILES_IN_EACH = 2000, 10
SHOP = """
import shop_words
from voice_server import Agent

def agent(call):
    import shop_words
    return Agent("Be brief.", greeting=shop_words.GREETING)
"""
BROKEN = ("GREETING = (", "import sys\nsys.exit(1)", "GREETING = 1 / 0", "while True: pass")
SERVE_ON_INSTANT_ENGINES = """
from benchmarks.operations.instant_server import instant_engines
from voice_server.cli.main import main
from voice_server.engines.engines import Engines
Engines.chosen_by = lambda *_: instant_engines()
main()
"""


@asynccontextmanager
async def _serving_faults(data_dir: Path) -> AsyncIterator[Options]:
    async with faulty_endpoint() as url:
        (data_dir / "url").write_text(url)
        yield {}


def _on_faulty_endpoint(data_dir: Path, engines: Engines) -> Agent:
    settings = Settings(llm_url=(data_dir / "url").read_text())
    engines.chat_model = engine_for("llm", None, settings, engines.scheduler)  # the bystander's too
    return Agent("Be brief.")


class _FloodingModel(FakeChatModel):
    def __init__(self) -> None:
        super().__init__()
        self.pieces = {"words": "and more. ", "whitespace": " ", "giant-chunk": "word " * 10**7}

    async def reply(self, messages: Sequence[Message]) -> AsyncGenerator[str]:
        while piece := self.pieces.get(said := messages[-1]["content"].split()[-1]):
            yield piece
        yield "Endless." if said == "voice" else "Very well."


class _FloodingVoice(FakeSynthesiser):
    async def speak(self, text: str, voice: str) -> AsyncGenerator[Speech]:
        while "Endless" in text:
            yield Speech(silence(3600 * AGENT_RATE), AGENT_RATE)
        yield Speech(silence(len(text) * AGENT_RATE // 15) + 0.1, AGENT_RATE)


def _on_flooding_engines(data_dir: Path, engines: Engines) -> Agent:
    engines.chat_model, engines.synthesiser = _FloodingModel(), _FloodingVoice()
    return Agent("Be brief.")


async def _wait_for_a_word(scene: Scene, fault: str) -> float:
    async with scene.call() as line:
        await scene.type(line, fault)
        turn, reply = await event_on(line, type="turn_ended"), await event_on(line, type="reply_started")
        await (asyncio.sleep(10) if fault in TALKING else event_on(line, 60, type="reply_ended"))
    return float(reply["at"] - turn["at"])


async def _ask_for(faults: Sequence[str], scene: Scene) -> str:
    longest = 0.0
    for at in range(0, len(faults), AT_ONCE):
        waits = await asyncio.gather(*(_wait_for_a_word(scene, fault) for fault in faults[at : at + AT_ONCE]))
        longest = max(longest, *waits)
    expect(longest < LLM_TIMEOUT + SLACK_SECONDS, f"A caller heard nothing for {longest:.1f} s.")
    return f"{len(faults)} faults; a word within {longest:.2f} s"


def _with_documents(data_dir: Path, engines: Engines) -> Agent:
    (folder := data_dir / "handbook").mkdir()
    (folder / "parking.md").write_text("# Parking\n\nThe car park is free.")
    return Agent("Be brief.", documents=folder)


def _add_files_and_spoil_index(data_dir: Path) -> None:
    for index in (data_dir / "documents").glob("*.db"):
        index.write_bytes(os.urandom(index.stat().st_size))
    for shelf in range(FOLDERS):
        (folder := data_dir / "handbook" / f"shelf{shelf}").mkdir()
        for item in range(FILES_IN_EACH):
            (folder / f"{item}.md").write_text(f"# Shelf {shelf}\n\nItem{shelf}x{item} is in stock.")


async def _damage_index(scene: Scene) -> str:
    await asyncio.to_thread(_add_files_and_spoil_index, scene.data_dir)
    wanted = {"parking.md", f"shelf{FOLDERS - 1}/0.md"}
    async with scene.call() as line:
        for number in range(100):
            for text in ("parking", f"item{FOLDERS - 1}x0"):
                await scene.type(line, text + "?" * number)
                await asyncio.sleep(3)
            if wanted <= {source for event in line.events for source in event.get("sources", ())}:
                return f"rebuilt, with {FOLDERS * FILES_IN_EACH:,} more files"
    raise WrongOutcome("The index was not rebuilt.")


def _reloading_server(data_dir: Path) -> list[str]:
    (folder := data_dir / "shop").mkdir()
    (folder / "shop.py").write_text(SHOP)
    (folder / "shop_words.py").write_text("GREETING = 'Old.'")
    flags = "--reload", "--port=0", "--max-calls=20", "--media-address=127.0.0.1", f"--data-dir={data_dir}"
    return [sys.executable, "-c", SERVE_ON_INSTANT_ENGINES, "serve", str(folder / "shop.py"), *flags]


async def _greeting(scene: Scene) -> str:
    async with scene.call() as line:
        return str((await event_on(line, type="reply_ended"))["heard"])


async def _break_module(scene: Scene) -> str:
    module = scene.data_dir / "shop" / "shop_words.py"
    for code in BROKEN:
        module.write_text(code)
        await asyncio.sleep(5)
        expect(await _greeting(scene) == "Old.", f"The old agent did not outlast {code!r}.")
    module.write_text("GREETING = 'New.'")
    for _ in range(20):
        if await _greeting(scene) == "New.":
            return f"the old agent outlasted {len(BROKEN)} broken modules, and the mended one was taken up"
        await asyncio.sleep(1)
    raise WrongOutcome("The mended module was not taken up.")


async def _start_wrongly(scene: Scene) -> str:
    no_hub = os.environ | {"HF_ENDPOINT": "http://127.0.0.1:1"}
    command = (
        sys.executable,
        "-m",
        "voice_server",
        "serve",
        "--port=0",
        f"--cache-dir={scene.data_dir / 'none'}",
    )
    mistakes = {"cache_dir": (), "llm_url": ("--llm-model=llama3.2",), "voice": ("--voice=nobody",)}
    clock, longest = asyncio.get_running_loop().time, 0.0
    for setting, flags in mistakes.items():
        since, process = (
            clock(),
            await asyncio.create_subprocess_exec(*command, *flags, stderr=PIPE, env=no_hub),
        )
        said = (await process.communicate())[1].decode().strip()
        expect(setting in said and "\n" not in said, f"It said: {said}")
        longest = max(longest, clock() - since)
    return f"one sentence with the setting, within {longest:.1f} s"


ROWS = [
    Row("endless-endpoint", partial(_ask_for, [*FAULTS]), _serving_faults, _on_faulty_endpoint),
    Row("endless-engines", partial(_ask_for, [*TALKING, "whitespace", "voice"]), agent=_on_flooding_engines),
    Row("damaged-index", _damage_index, with_settings(embedder="none"), _with_documents),
    Row("broken-reload", _break_module, command=_reloading_server),
    Row("wrong-first-start", _start_wrongly),
]
