"""`make test-torch`. Coqui and Moshi run their real code, on tiny random models that are built here."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
from programs import free_port, started
from scenarios import AGENT
from servers import eventually, in_real_time

from voice_server.testing import FakeChatModel, check_engine, simulate


def test_the_silero_package_keeps_the_contract():
    check_engine("detector", "silero-torch")


def test_coqui_keeps_the_contract(tmp_path):
    import torch
    from TTS.tts.configs.vits_config import VitsConfig
    from TTS.tts.models.vits import Vits, VitsArgs

    torch.manual_seed(0)
    sizes = {
        "hidden_channels": 16,
        "hidden_channels_ffn_text_encoder": 16,
        "upsample_initial_channel_decoder": 32,
    }
    config = VitsConfig(
        model_args=VitsArgs(**sizes, num_layers_text_encoder=1, use_sdp=False, init_discriminator=False),
        use_phonemes=False,
        text_cleaner="basic_cleaners",
    )
    (weights := Vits(config).state_dict())["waveform_decoder.conv_post.weight"] *= 30  # or it is all silence
    torch.save({"model": weights}, tmp_path / "model.pth")
    config.save_json(tmp_path / "config.json")
    check_engine("synthesiser", "coqui", synthesiser_model=str(tmp_path))


@in_real_time
async def test_audio_goes_both_ways_with_moshis_own_server(tmp_path):
    port, own = free_port(), FakeChatModel()
    command = sys.executable, Path(__file__).with_name("tiny_moshi.py")
    with started(
        *command, cwd=tmp_path, env=os.environ | {"PORT": str(port)}, stdout=subprocess.PIPE, text=True
    ) as server:
        assert any("ready" in line for line in server.stdout)
        peaks = []  # of each frame that the model is given
        lines = (float(line) for line in server.stdout if line[0].isdigit())
        threading.Thread(target=lambda: [peaks.append(peak) for peak in lines], daemon=True).start()
        async with simulate(
            AGENT, pipeline="native", audio_model_url=f"moshi://127.0.0.1:{port}", chat_model=own
        ) as caller:
            await eventually(lambda: caller.events("turn_rules"))
            await caller.say("hello there my friend")
            await eventually(lambda: sum(np.abs(frame.samples).max() > 0.01 for frame in caller.frames) > 25)
            await eventually(lambda: max(peaks, default=0) > 0.1)
            assert not caller.events("error") and not own.prompts
