"""`voice-server call` holds the button for an agent with manual turns."""

import asyncio

from servers import fake_server, in_real_time

from voice_server import Agent
from voice_server.audio.files import write_wav
from voice_server.cli.call import place_call
from voice_server.testing import tones


@in_real_time
async def test_a_file_is_one_manual_turn(tmp_path, capsys):
    write_wav(file := tmp_path / "speech.wav", tones.speak("how are you?", 24_000), 24_000)
    async with fake_server(Agent("", turns="manual")) as http:
        await asyncio.to_thread(place_call, file, str(http.base_url), None)
    printed = capsys.readouterr().out
    assert "how are you?" in printed and "Very well." in printed
