"""Moshi's own server on a tiny random model. It prints the peak of each frame that the model is given."""

import ast
import asyncio
import copy
import os
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

os.environ["NO_TORCH_COMPILE"] = "1"

import torch
from aiohttp import web
from moshi.models import loaders

WIDTH = 32


def tiny_models():
    config = copy.deepcopy(loaders._mimi_config)
    config["seanet"] |= {"dimension": WIDTH, "n_filters": 2}
    config["quantizer"] |= {
        "dimension": 8,
        "n_q": 8,
        "bins": 16,
        "input_dimension": WIDTH,
        "output_dimension": WIDTH,
    }
    config["transformer"] |= {
        "d_model": WIDTH,
        "num_layers": 1,
        "dim_feedforward": WIDTH,
        "input_dimension": WIDTH,
    }
    config["transformer"]["output_dimensions"] = [WIDTH]
    mimi = loaders.get_mimi(None, config)
    for name, buffer in mimi.named_buffers():
        if name.endswith("embedding_sum"):
            buffer.normal_()
    sizes = {"dim": WIDTH, "text_card": 8, "card": 16, "num_heads": 2, "num_layers": 1, "context": 16}
    depth = {
        "depformer_dim": 16,
        "depformer_dim_feedforward": 32,
        "depformer_num_heads": 2,
        "depformer_num_layers": 1,
    }
    return mimi, loaders.get_moshi_lm(None, loaders._lm_kwargs | sizes | depth, dtype=torch.float32)


def server_state():
    """Importing the module would run its last statement, which fetches the full weights and serves them."""
    (tree := ast.parse(Path(find_spec("moshi.server").origin).read_text())).body.pop()
    exec(
        compile(tree, "moshi/server.py", "exec"),
        names := {"__name__": "moshi.server", "__package__": "moshi"},
    )
    return names["ServerState"]


async def main():
    mimi, model = tiny_models()
    words = SimpleNamespace(id_to_piece=lambda token: "▁la")
    state = server_state()("moshi", mimi, words, model, 1.0, "cpu")
    encode = mimi.encode
    mimi.encode = lambda chunk: print(f"{chunk.abs().max():.3f}", flush=True) or encode(chunk)
    (app := web.Application()).router.add_get("/api/chat", state.handle_chat)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", int(os.environ["PORT"])).start()
    print("ready", flush=True)
    await asyncio.Event().wait()


torch.manual_seed(0)
torch.set_num_threads(1)
with torch.no_grad():
    asyncio.run(main())
