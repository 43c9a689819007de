import asyncio
import sys

import pytest

from voice_server.call_info import CallInfo
from voice_server.cli import reloading
from voice_server.cli.agent_file import load_agent
from voice_server.cli.authors_modules import modules_beside, put_back
from voice_server.cli.reloading import Reloader
from voice_server.errors import VoiceServerError
from voice_server.server.agent_resolver import AgentResolver

AGENT = """
import shop_words
from voice_server import Agent

unused = Agent("Be brief.")

def agent(call):
    import shop_words
    from shop_parts import prices
    return Agent(f"{shop_words.WORDS} {prices.PRICE}")
"""


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "shop_parts").mkdir()
    (tmp_path / "shop_parts" / "prices.py").write_text("PRICE = 1")
    (tmp_path / "shop_words.py").write_text("WORDS = 'old'")
    (file := tmp_path / "shop.py").write_text(AGENT)
    resolver = AgentResolver(load_agent(file))
    yield resolver, Reloader(file, resolver)
    put_back(file, {})


async def fits(agent):
    return


def instructions(resolver):
    return resolver.source(CallInfo("webrtc")).instructions


@pytest.mark.parametrize(
    ("file", "code", "cause"),
    [
        ("shop_words.py", "WORDS = 'half'\nimport sys\nsys.exit(3)", "shop_words.py, line 3: SystemExit"),
        ("shop_parts/prices.py", "PRICE = (", "prices.py, line 1: SyntaxError"),
        ("shop.py", "import os\nos._exit(7)", "ends the process, with status 7"),
        ("shop_words.py", "while True: pass", "had not loaded"),
    ],
    ids=["half run", "imported only by a call", "a crash", "a hang"],
)
def test_broken_code_leaves_the_old_agent_whole(shop, tmp_path, monkeypatch, file, code, cause):
    resolver, reloader = shop
    if "while" in code:
        monkeypatch.setattr(reloading, "LOAD_SECONDS", 1)
    before = modules_beside(tmp_path / "shop.py")
    (tmp_path / file).write_text(code)
    with pytest.raises(VoiceServerError, match=cause):
        asyncio.run(reloader.reload(fits))
    assert instructions(resolver) == "old 1" and modules_beside(tmp_path / "shop.py") == before


def test_an_agent_is_taken_up_only_if_it_can_be_equipped(shop, tmp_path):
    async def lacks_a_voice(agent):
        raise VoiceServerError("No voice.")

    resolver, reloader = shop
    (tmp_path / "shop_words.py").write_text("WORDS = 'new'")
    (tmp_path / "shop_parts" / "prices.py").write_text("PRICE = 2")
    with pytest.raises(VoiceServerError, match="No voice"):
        asyncio.run(reloader.reload(lacks_a_voice))
    assert instructions(resolver) == "old 1"
    asyncio.run(reloader.reload(fits))
    assert instructions(resolver) == "new 2"
