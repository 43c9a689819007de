"""The doctor's checks of this machine."""

import shutil
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import suppress
from ctypes.util import find_library
from pathlib import Path
from typing import Literal

from voice_server.cores import usable_cores
from voice_server.engines.engines import Engines
from voice_server.errors import Unavailable
from voice_server.server.exposure import Exposure, exposure_of
from voice_server.server.service import check_pairs
from voice_server.server.serving import check_certificate, check_exposure, listen
from voice_server.settings import Settings
from voice_server.transports.ports import bound_socket
from voice_server.transports.webrtc.candidates import LOOPBACK
from voice_server.transports.webrtc.peer import is_loopback

Finding = tuple[Literal["ok", "warn", "FAIL"], str]
CALLS_PER_CORE = 2
ROOM_FOR_MODELS = 6 * 2**30
STRONG_KEY = 20


async def cores(settings: Settings) -> AsyncIterator[Finding]:
    if (count := usable_cores()) < 2:
        yield "warn", "One core: replies will be slow. Give it two, or use --llm-url."
    elif settings.max_calls > CALLS_PER_CORE * count:
        yield (
            "warn",
            f"{count} cores are few for {settings.max_calls} calls. Lower --max-calls, or add cores.",
        )
    else:
        yield "ok", f"{count} cores, for {settings.max_calls} calls."
    with suppress(OSError):
        if "flags" in (about := Path("/proc/cpuinfo").read_text()) and "avx2" not in about:
            yield "warn", "This processor has no AVX2, so models run several times slower. Use a newer one."


async def models(settings: Settings, *, for_tools: bool) -> AsyncIterator[Finding]:
    engines = Engines.chosen_by(settings, for_tools=for_tools).by_role().values()
    all_files = {files.name: files for engine in engines for files in engine.files()}
    missing = [files for files in all_files.values() if not files.is_ready()]
    for files in missing:
        if not files.path.is_relative_to(settings.cache_dir):
            yield "FAIL", f"{files.name} is not there. Check the path."
        else:
            yield (
                "warn",
                f"{files.name} is not fetched yet: voice-server models fetch{' --tools' * for_tools}",
            )
    if not missing:
        yield "ok", f"All {len(all_files)} are in place."
    elif free_bytes(settings.cache_dir) < ROOM_FOR_MODELS:
        yield "warn", f"{settings.cache_dir} has under 6 GB free. Make room, or set --cache-dir."
    if not settings.llm_url and Path("/proc/version").exists() and not find_library("gomp"):
        yield "FAIL", "The embedded model needs libgomp: apt install libgomp1"


async def sandbox() -> AsyncIterator[Finding]:
    from voice_server.builtin.bubblewrap import NoSandbox
    from voice_server.builtin.layers import Layers
    from voice_server.builtin.shell import Shell
    from voice_server.builtin.watchdog import Limits

    with tempfile.TemporaryDirectory() as folder:
        for layer in (layers := [Path(folder, "author"), Path(folder, "own")]):
            layer.mkdir()
        try:
            (shell := Shell(Layers(*layers), Limits(10, 512, 64, 16, 100))).run("true")
            shell.stop()
        except NoSandbox as error:
            yield "warn", f"{error.advice} Only the sandbox tools need it."
        else:
            yield "ok", "bubblewrap runs a command."


async def access(settings: Settings) -> AsyncIterator[Finding]:
    check_pairs(settings)
    check_exposure(settings)
    check_certificate(settings)
    public = not is_loopback(settings.host) or settings.public_url
    if exposure_of(settings) is Exposure.TWILIO_ONLY:
        yield "ok", "Only Twilio's signed routes are served."
    elif not settings.api_key:
        yield ("warn", "Anyone can call. Set VOICE_SERVER_API_KEY.") if public else ("ok", "Loopback only.")
    elif len(settings.api_key.get_secret_value()) < STRONG_KEY:
        yield "warn", "The key is short enough to guess. Make one with: openssl rand -hex 32"
    else:
        yield "ok", "Routes need the key or a token."
    if public and not (settings.tls_certificate or str(settings.public_url).startswith("https:")):
        yield (
            "warn",
            "Browsers give no microphone without HTTPS. Set tls_certificate, or a proxy's public_url.",
        )


async def ports(settings: Settings) -> AsyncIterator[Finding]:
    listen(settings.model_copy(update={"allow_no_key": True, "tls_certificate": None})).close()
    yield "ok", f"TCP {settings.port} is free on {settings.host}."
    address = settings.media_address or LOOPBACK
    if span := settings.media_ports:
        try:
            bound_socket(address, span).close()
        except (Unavailable, OSError) as error:
            yield "FAIL", f"{error} Choose other media_ports."
        else:
            needed = settings.max_calls * 2  # a call that reconnects has two for a moment
            few = span[1] - span[0] + 1 < needed
            advice = f"Widen media_ports to {needed}." if few else "Open them in the firewall."
            yield "warn" if few else "ok", f"Audio uses UDP {span[0]}-{span[1]}. {advice}"
    elif not is_loopback(settings.host):
        yield (
            "warn",
            "Audio uses any UDP port. Behind a firewall or in Docker, set media_ports and public_address.",
        )
    if settings.sip_port:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as udp:
            try:
                udp.bind((settings.sip_address or address, settings.sip_port))
            except OSError as error:
                yield "FAIL", f"UDP {settings.sip_port}: {error.strerror}. Change sip_port."


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(
        next(each for each in (folder, *folder.absolute().parents) if each.exists())
    ).free
