"""The doctor's checks of what the settings point at. Nothing else is contacted, and no model is run."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack
from urllib.parse import urlsplit

import httpx2
from pydantic import SecretStr

from voice_server.agent import Agent
from voice_server.call.prompt_budget import check_instructions_fit, context_of
from voice_server.cli.machine_checks import Finding, free_bytes
from voice_server.engines.engines import Engines
from voice_server.engines.fallback import Pair
from voice_server.errors import VoiceServerError
from voice_server.settings import EMBEDDED, Settings
from voice_server.store.database import FILE, open_database
from voice_server.transports.webrtc.ice_servers import ice_servers
from voice_server.transports.webrtc.peer import gather, is_loopback, new_peer

ENDPOINTS = ("llm_url", "llm_fallback", "reasoner_url", "reasoner_fallback")
PATIENCE_SECONDS = 5
LITTLE_ROOM = 200 * 2**20


async def store(settings: Settings) -> AsyncIterator[Finding]:
    folder = settings.data_dir.absolute()
    if not os.access(next(each for each in (folder, *folder.parents) if each.exists()), os.W_OK):
        yield "FAIL", f"{folder} cannot be written. Change its owner, or --data-dir."
    if free_bytes(folder) < LITTLE_ROOM:
        yield "FAIL", f"The disk of {folder} is almost full. Make room, or set retention_days."
    if settings.database_url or (folder / FILE).exists():
        async with open_database(settings):
            yield "ok", "The database opens."
    else:
        yield "ok", f"The database will be made in {folder}."


async def endpoints(settings: Settings) -> AsyncIterator[Finding]:
    for name in ENDPOINTS:
        if (url := getattr(settings, name)) not in (None, EMBEDDED):
            stem = name.removesuffix("_url")
            yield await _ask(
                name, url, getattr(settings, f"{stem}_model"), getattr(settings, f"{stem}_api_key")
            )


async def context(agents: Sequence[Agent], settings: Settings) -> AsyncIterator[Finding]:
    engines = Engines.chosen_by(settings, for_tools=any(agent.tools for agent in agents), sound=False)
    async with AsyncExitStack() as stack:
        for model in filter(None, (engines.chat_model, engines.reasoner)):
            for each in (model.first, model.second) if isinstance(model, Pair) else (model,):
                if getattr(each, "is_endpoint", False):  # starting it asks for its size, and runs nothing
                    stack.push_async_callback(each.aclose)
                    await each.start()
        for agent in agents:
            await check_instructions_fit(agent, engines, settings)
        yield "ok", f"The chat model has {context_of(engines.chat_model, settings):,} tokens."


async def relays(settings: Settings) -> AsyncIterator[Finding]:
    for server in ice_servers(settings):
        kind, setting = (
            ("relay", "turn_url and turn_secret") if "credential" in server else ("srflx", "stun_url")
        )
        (peer := new_peer([server])).createDataChannel("probe")
        try:
            found = await gather(peer, await peer.createOffer(), settings.media_address)
        except VoiceServerError:
            found = ""
        finally:
            await peer.close()
        if f"typ {kind}" in found:
            yield "ok", f"{server['urls'][0]} gives an address."
        else:
            yield "FAIL", f"{server['urls'][0]} gives no address. Check {setting}, and the firewall."


async def _ask(name: str, url: str, model: str | None, key: SecretStr | None) -> Finding:
    stem, host = name.removesuffix("_url"), urlsplit(url).hostname or ""
    headers = {"Authorization": f"Bearer {key.get_secret_value().strip()}"} if key else {}
    try:
        async with httpx2.AsyncClient(trust_env=not is_loopback(host), timeout=PATIENCE_SECONDS) as http:
            response = await http.get(f"{url}/models", headers=headers)
    except httpx2.HTTPError as error:
        return (
            "FAIL",
            f"{name}: {host} cannot be reached ({type(error).__name__}). Start it, or mend the address.",
        )
    if response.status_code in (401, 403):
        return "FAIL", f"{name}: {host} refuses the key. Set VOICE_SERVER_{stem.upper()}_API_KEY."
    try:
        names = [str(each["id"]) for each in response.json()["data"]]
    except (ValueError, KeyError, TypeError):
        return (
            "warn",
            f"{name}: {host} lists no models ({response.status_code}). A base URL usually ends in /v1.",
        )
    if len(names) > 1 and not {model, f"{model}:latest"}.intersection(names):
        return "warn", f"{name}: set {stem}_model to one that it lists, such as {', '.join(names[:3])}."
    return "ok", f"{name}: {host} answers."
