"""Each transport's gap and word errors. Usage: python -m benchmarks.transports.gaps [CORPUS] [-n TURNS]

CORPUS has a manifest.jsonl with `file`, `kind` and `text`. Without it, the speech is synthesised.
"""

import argparse
import asyncio
import json
import os
import re
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path

import httpx2

from voice_server.audio.codecs import G722, PCMU
from voice_server.settings import Settings
from voice_server.transports.webrtc.dialler import dial

from ..latency import script
from ..latency.clips import Clip, synthesised
from ..latency.corpus import Corpus
from ..latency.measured_line import MeasuredLine, sleep_until
from ..latency.scripted_chat import ScriptedChat
from ..latency.servers import scripted_model, served
from ..latency.word_errors import plain_words, word_errors
from . import carrier
from .callers import AUTHORIZATION, KEY, by_openai_webrtc, by_sip, by_socket, by_twilio, free_udp_port

HELLO = Path(__file__).parents[2] / "examples/hello.py"
SETTLE_SECONDS, PATIENCE_SECONDS = 0.4, 10
# It opens with a vowel: a phone line does not carry an "s", so a reply that opens with one is heard later.
REPLY = "All right, I can help you with that."
Dial = Callable[[MeasuredLine], AbstractAsyncContextManager[object]]


def transports(url: str, sip_port: int) -> dict[str, Dial]:
    return {
        "WebRTC, Opus": lambda ear: dial(url, key=KEY, line=ear),
        "WebRTC, G.722": lambda ear: dial(url, key=KEY, line=ear, codec=G722),
        "WebRTC, PCMU": lambda ear: dial(url, key=KEY, line=ear, codec=PCMU),
        "SIP, PCMU": partial(by_sip, sip_port),
        "Twilio": partial(by_twilio, url),
        "Realtime, WebSocket": partial(by_socket, url, live=False),
        "Realtime, WebRTC": partial(by_openai_webrtc, url, live=False),
        "Live, WebSocket": partial(by_socket, url, live=True),
        "Live, WebRTC": partial(by_openai_webrtc, url, live=True),
    }


def speech(corpus: Path | None, count: int) -> list[Clip]:
    if corpus:
        return Corpus(corpus, transcribed=True).clips("turn", count)
    return [*asyncio.run(synthesised(script.TURNS[:count], Settings())).values()]


async def one_turn(place_call: Dial, clip: Clip) -> float | None:
    """Return the gap in ms: infinite if there was no answer, and None if the caller was cut off."""
    async with place_call(ear := MeasuredLine()):
        await asyncio.sleep(SETTLE_SECONDS)
        await sleep_until(finished := ear.say(clip.audio) + clip.end)
        cut_off = any(at < finished for at in ear.audible())
        answered = await ear.first_sound(finished + 0.2 * cut_off, time.perf_counter() + PATIENCE_SECONDS)
    return None if cut_off else 1000 * ((answered or float("inf")) - finished)


def understood(url: str) -> str:
    with httpx2.Client(base_url=url, headers=AUTHORIZATION, trust_env=False) as http:
        lines = http.get(f"calls/{http.get('calls?limit=1').json()[0]['id']}/events").text.splitlines()
    turns = {e["turn"]: e["text"] for e in map(json.loads, lines) if e["type"] == "turn_ended"}
    return " ".join(turns.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", type=Path)
    parser.add_argument("-n", type=int, default=20)
    parser.add_argument("--only", default="", help="A pattern for the transports to set beside Opus.")
    options, sip_port = parser.parse_args(), free_udp_port()
    turns = speech(options.corpus, options.n)
    flags = ["--media-address=127.0.0.1", f"--public-url={carrier.PUBLIC_URL}"]
    flags += [f"--sip-port={sip_port}", "--sip-peers=127.0.0.1"]
    environment = os.environ | {"VOICE_SERVER_TWILIO_AUTH_TOKEN": carrier.TOKEN, "VOICE_SERVER_API_KEY": KEY}
    results: dict[str, list[tuple[float | None, str]]] = {}
    with (
        scripted_model(0, ScriptedChat(REPLY)) as model,
        served(HELLO, [*flags, f"--llm-url={model}"], environment) as server,
    ):
        for clip in turns:  # each clip on every transport in turn, so that drift favours none
            for name, place_call in transports(server.url, sip_port).items():
                if "Opus" not in name and not re.search(options.only, name):
                    continue
                gap = asyncio.run(one_turn(place_call, clip))
                results.setdefault(name, []).append((gap, understood(server.url)))
                print(f"{clip.name} {name}: {gap and round(gap, 0)}", flush=True)
    medians = {
        name: statistics.median(gap for gap, _ in rows if gap is not None) for name, rows in results.items()
    }
    for name, rows in results.items():
        said = [plain_words(clip.text) for clip in turns]
        errors = sum(map(word_errors, said, [plain_words(heard) for _, heard in rows])) / sum(map(len, said))
        gaps, ratio = [gap for gap, _ in rows], medians[name] / medians["WebRTC, Opus"]
        print(
            f"{name}: gap p50 {medians[name]:.0f} ms ({ratio:.2f}), word errors {errors:.2f}, "
            f"cut off {gaps.count(None)}, unanswered {gaps.count(float('inf'))}, of {len(rows)}"
        )


if __name__ == "__main__":
    main()
