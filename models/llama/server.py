"""The program that hosts llama.cpp. It reads its options from standard input, and ends when that closes."""

import json
import os
import signal
import sys
from contextlib import suppress

PREFILL_BATCH = 32  # a request can be dropped only between batches
NICENESS = 7  # the server's recognition and synthesis then get five sixths of a core that both want


def main() -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):  # these are for the parent, which closes the pipe in the end
        signal.signal(stop, signal.SIG_IGN)
    options = json.loads(sys.stdin.readline())
    _lower_priority(background=options["background"])  # before any thread exists, since each inherits it
    import xllamacpp

    gpus = [d for d in xllamacpp.get_device_info() if d["type"] != xllamacpp.ggml_backend_dev_type(0)]
    if options["device"] == "cuda" and not gpus:
        sys.exit("device is cuda, but xllamacpp finds no GPU: install its CUDA build")
    params = xllamacpp.CommonParams()
    params.model.path = options["model"]
    params.hostnames, params.api_keys = ["127.0.0.1"], [options["key"]]
    params.n_parallel = options["slots"]
    params.n_ctx = options["slots"] * options["context"]
    params.n_batch = params.n_ubatch = PREFILL_BATCH
    params.n_gpu_layers = -1 if options["device"] == "cuda" else 0
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = options["threads"]
    params.load_mode = (
        xllamacpp.llama_load_mode.LLAMA_LOAD_MODE_NONE
    )  # mapped and repacked would be two copies
    if options["device"] == "cpu":  # where it makes a prompt of 400 tokens half as slow again
        params.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
    params.cache_ram_mib, params.cache_idle_slots = 0, False
    params.fit_params, params.ui, params.offline, params.verbosity = False, False, True, 1
    server = xllamacpp.Server(params)
    print(server.listening_address, flush=True)
    sys.stdin.read()
    os._exit(0)  # the server's own shutdown waits for open requests


def _lower_priority(*, background: bool) -> None:
    if hasattr(os, "nice"):
        os.nice(19 if background else NICENESS)
    if background and hasattr(os, "SCHED_IDLE"):
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


if __name__ == "__main__":
    main()
