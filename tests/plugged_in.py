"""The fakes as an installed plug-in, for servers in a process of their own."""

import os
from pathlib import Path

from servers import eventually, of_type

from voice_server import testing
from voice_server.engines.protocols import Recogniser, Recognition, Words
from voice_server.testing import tones
from voice_server.transports.webrtc.dialler import RATE

ENGINES = ("detector", "recogniser", "chat_model", "synthesiser", "router")


class AnyWords(Recogniser, Recognition):
    """The fakes' tones mean words only within one process."""

    def open(self, language, expected=(), hint=""):
        return self

    def feed(self, samples):
        return

    async def partial(self):
        return Words("how are you?")

    flush = partial


async def is_answered(line):
    before, since = len(of_type(line.events, "reply_ended")), line.say(tones.speak("how are you?", RATE))
    (reply,) = await eventually(lambda: of_type(line.events, "reply_ended")[before:])
    return reply["heard"] == "Very well." and len(line.audible(since)) > 20


def detector(settings, scheduler):
    return testing.FakeDetector()


def recogniser(settings, scheduler):
    return AnyWords()


def chat_model(settings, scheduler):
    return testing.FakeChatModel(delay=0)


def synthesiser(settings, scheduler):
    return testing.FakeSynthesiser()


def router(settings, scheduler):
    return testing.FakeRouter()


def with_fakes(folder, **settings):
    """An environment in which every engine is a fake."""
    (about := folder / "fakes-1.dist-info").mkdir(exist_ok=True)
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: fakes\nVersion: 1\n")
    groups = (f"[voice_server.{kind}s]\nfake = plugged_in:{kind}\n" for kind in ENGINES)
    (about / "entry_points.txt").write_text("".join(groups))
    chosen = dict.fromkeys(("detector", "recogniser", "llm", "synthesiser", "router"), "fake")
    chosen |= {"echo_cancellation": False, "understanding": "none"} | settings
    path = os.pathsep.join(filter(None, [str(folder), str(Path(__file__).parent), os.getenv("PYTHONPATH")]))
    variables = {f"VOICE_SERVER_{name.upper()}": str(value) for name, value in chosen.items()}
    return os.environ | variables | {"PYTHONPATH": path}
