"""Measures the accuracy and cost of retrieval. Usage: python -m benchmarks.clinic.documents [--gaps N]"""

import argparse
import asyncio
import shutil
import statistics
import time
from contextlib import aclosing
from pathlib import Path
from tempfile import TemporaryDirectory

from voice_server.conversation.retriever import Retriever
from voice_server.documents.library import Library
from voice_server.engines.plugins import load_plugin
from voice_server.engines.scheduler import Scheduler
from voice_server.settings import Settings
from voice_server.transports.webrtc.dialler import dial

from ..latency.clips import Clip, synthesised
from ..latency.measured_line import MeasuredLine
from ..latency.servers import scripted_model, served
from .questions import QUESTIONS, UNANSWERABLE, write_leaflets

HANDBOOK = Path(__file__).parents[2] / "examples/clinic/handbook"
INSTRUCTIONS = "You answer the phone for Riverside Clinic."
AGENT = "from voice_server import Agent\nagent = Agent({instructions!r}, documents={documents!r})"


async def retrieval(folder: Path, settings: Settings) -> str:
    embedder = settings.embedder and load_plugin("embedder", settings.embedder)(settings, Scheduler())
    if embedder:
        await embedder.start()
    began, home = time.perf_counter(), settings.data_dir / "documents"
    async with aclosing(Library(folder, home, embedder or None, settings, watches=False)) as library:
        await library.until_indexed(3600)
        indexed, retriever = (
            time.perf_counter() - began,
            Retriever(library, INSTRUCTIONS),
        )
        first = among = 0
        times = []
        for heading, question in QUESTIONS.items():
            began = time.perf_counter()
            headings = [passage.heading for passage in (await retriever.look_up(question)).passages]
            times.append(1000 * (time.perf_counter() - began))
            first, among = first + (headings[:1] == [heading]), among + (heading in headings)
        refused = sum([not (await retriever.look_up(question)).passages for question in UNANSWERABLE])
    return (
        f"first {first}, among three {among} of {len(QUESTIONS)}; "
        f"nothing for {refused} of {len(UNANSWERABLE)} "
        f"unanswerable; look-up p50 {statistics.median(times):.0f} ms, "
        f"max {max(times):.0f}; indexed in {indexed:.0f} s"
    )


async def gaps(url: str, clips: list[Clip]) -> str:
    heard, waited = [], []
    for clip in clips:
        async with dial(url, line=(ear := MeasuredLine())):
            await asyncio.sleep(0.5)
            finished = ear.say(clip.audio) + clip.end
            heard.append(1000 * ((await ear.first_sound(finished, finished + 10) or float("inf")) - finished))
            await asyncio.sleep(0.1)
        waited += [e["stages"].get("retrieval", 0) for e in ear.events if e["type"] == "turn_timing"]
    return f"gap p50 {statistics.median(heard):.0f} ms; waited for retrieval at most {max(waited):.0f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, nargs="*", default=[200, 2000])
    parser.add_argument("--gaps", type=int, default=10, help="Spoken questions, over the largest folder.")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        for pages in options.pages:
            write_leaflets(folder := shutil.copytree(HANDBOOK, Path(scratch, str(pages))), pages)
            for embedder in ("none", "onnx"):
                found = asyncio.run(retrieval(folder, Settings(data_dir=Path(scratch), embedder=embedder)))
                print(f"{pages} pages, embedder {embedder}: {found}", flush=True)
        if not options.gaps:
            return
        clips = [*asyncio.run(synthesised([*QUESTIONS.values()][: options.gaps], Settings())).values()]
        with scripted_model(0) as model:
            for name, flags in (("local", []), ("hosted", [f"--llm-url={model}"])):
                for documents in (None, str(folder)):
                    text = AGENT.format(instructions=INSTRUCTIONS, documents=documents)
                    (agent := Path(scratch, "agent.py")).write_text(text)
                    with served(
                        agent, [f"--data-dir={scratch}", "--media-address=127.0.0.1", *flags]
                    ) as server:
                        figures = asyncio.run(gaps(server.url, clips))
                        print(f"{name}, documents {bool(documents)}: {figures}", flush=True)


if __name__ == "__main__":
    main()
