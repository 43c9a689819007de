import asyncio
import sys

import pytest

from voice_server.call_info import CallInfo
from voice_server.cli import reloading
from voice_server.cli.agent_file import MODULE, load_agent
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

def reset_everything():
    import shop_seed
"""


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    (tmp_path / "shop_parts").mkdir()
    (tmp_path / "shop_parts" / "prices.py").write_text("from .base import PRICE")
    (tmp_path / "shop_parts" / "base.py").write_text("PRICE = 1")
    (tmp_path / "shop_seed.py").write_text("with open(f'{__file__}.runs', 'a') as runs: runs.write('x')")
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
        ("shop_parts/base.py", "PRICE = (", "base.py, line 1: SyntaxError"),
        ("shop.py", "import os\nos._exit(7)", "ends the process, with status 7"),
        ("shop_words.py", "while True: pass", "had not loaded"),
    ],
    ids=["half run", "imported only by a call", "imported by that", "a crash", "a hang"],
)
def test_broken_code_leaves_the_old_agent_whole(shop, tmp_path, monkeypatch, file, code, cause):
    resolver, reloader = shop
    if "while" in code:
        monkeypatch.setattr(reloading, "LOAD_SECONDS", 1)
    before = modules_beside(tmp_path / "shop.py")
    (tmp_path / file).write_text(code)
    with pytest.raises(VoiceServerError, match=cause):
        asyncio.run(reloader.reload(fits))
    assert modules_beside(tmp_path / "shop.py") == before and instructions(resolver) == "old 1"


def test_a_module_that_was_broken_at_the_start_is_excused_only_until_it_is_mended(shop, tmp_path):
    resolver, first = shop
    sys.meta_path.remove(first._imports)
    (base := tmp_path / "shop_parts" / "base.py").write_text("PRICE = (")
    reloader = Reloader(tmp_path / "shop.py", resolver)
    asyncio.run(reloader.reload(fits))
    base.write_text("PRICE = 2")
    asyncio.run(reloader.reload(fits))
    base.write_text("PRICE = (")
    with pytest.raises(VoiceServerError, match="SyntaxError"):
        asyncio.run(reloader.reload(fits))
    assert instructions(resolver) == "old 2"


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


def test_a_module_is_run_only_by_the_authors_own_import(shop, tmp_path):
    _, reloader = shop
    runs = tmp_path / "shop_seed.py.runs"
    asyncio.run(reloader.reload(fits))
    assert not runs.exists()
    sys.modules[MODULE].reset_everything()
    asyncio.run(reloader.reload(fits))
    assert runs.read_text() == "x"


def test_a_module_that_fails_when_a_call_imports_it_stays_as_it_was(shop, tmp_path, capsys):
    resolver, reloader = shop
    assert instructions(resolver) == "old 1"
    (tmp_path / "shop_parts" / "prices.py").write_text("PRICE = 2\n1 / 0")
    asyncio.run(reloader.reload(fits))
    assert instructions(resolver) == "old 1"
    assert "prices.py, line 2: ZeroDivisionError" in capsys.readouterr().err
    (tmp_path / "shop_parts" / "prices.py").write_text("PRICE = 3")
    asyncio.run(reloader.reload(fits))
    assert instructions(resolver) == "old 3"
