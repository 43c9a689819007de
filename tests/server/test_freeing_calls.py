"""A call that has ended is freed at once, with the cycle collector off."""

import asyncio
import gc
import threading
import weakref

import pytest
from servers import eventually, fake_server, in_real_time, with_steps

from benchmarks.transports.callers import by_openai_webrtc, by_sip, by_socket, by_twilio, free_udp_port
from benchmarks.transports.carrier import PUBLIC_URL, TOKEN
from voice_server import Agent, tool
from voice_server.audio.playout import Playout
from voice_server.audio.utterance import Utterance
from voice_server.call.managed import ManagedCall
from voice_server.journal.journal import Journal
from voice_server.listening.listener import Listener
from voice_server.testing import tones
from voice_server.transports.webrtc.connection import Connection
from voice_server.transports.webrtc.dialler import RATE, Line, dial

CALLERS = {
    "webrtc": lambda url, port, line: dial(url, line=line),
    "realtime": lambda url, port, line: by_socket(url, line, live=False),
    "live": lambda url, port, line: by_socket(url, line, live=True),
    "realtime by webrtc": lambda url, port, line: by_openai_webrtc(url, line, live=False),
    "twilio": lambda url, port, line: by_twilio(url, line),
    "sip": lambda url, port, line: by_sip(port, line),
}


@tool
async def refund() -> str:
    """Send money back."""
    return "Refunded."


@pytest.fixture
def living(monkeypatch):
    """The heavy parts of calls that have been made and not freed."""
    made = weakref.WeakSet()

    def follow(kind):
        def make(self, *args, original=kind.__init__, **options):
            made.add(self)
            original(self, *args, **options)

        monkeypatch.setattr(kind, "__init__", make)

    for kind in (ManagedCall, Journal, Listener, Playout, Utterance, Connection):
        follow(kind)
    gc.disable()
    yield lambda: sorted(type(each).__name__ for each in made)
    gc.enable()


@pytest.mark.parametrize("transport", CALLERS)
@in_real_time
async def test_a_call_that_is_dropped_while_the_agent_talks_is_freed(transport, living):
    port, line, agent = free_udp_port(), Line(), Agent("Be brief.", tools=[refund])
    phones = {
        "twilio_auth_token": TOKEN,
        "public_url": PUBLIC_URL,
        "sip_port": port,
        "sip_peers": "127.0.0.1",
    }
    async with fake_server(agent, with_steps(), allow_no_key=True, **phones) as http:
        before = living()
        async with CALLERS[transport](str(http.base_url).rstrip("/"), port, line):
            await line.opened.wait()
            line.say(tones.speak("hello there?", RATE))
            await eventually(line.audible)
            assert "ManagedCall" in living()
        for _ in range(100):
            if living() != before:
                await asyncio.sleep(0.05)
        assert living() == before
        assert not [thread for thread in threading.enumerate() if "decoder" in thread.name]
