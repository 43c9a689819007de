"""Runs the scenarios against each server or pipeline to be compared, and writes the results."""

import asyncio
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from voice_server.cores import usable_cores
from voice_server.engines.plugins import load_plugin
from voice_server.errors import VoiceServerError
from voice_server.settings import Settings

from . import engines, results
from .calls import Plan, Target, run_scenario, trial_count, warm_up
from .clips import gather_speech
from .corpus import Corpus
from .scripted_chat import ScriptedChat
from .servers import scripted_model, served
from .trial_log import TrialLog
from .trials import SCENARIOS

OWN_AGENT = Path(__file__).with_name("agent.py")


def bench(
    settings: Settings,
    *,
    agent_file: Path | None,
    scenarios: Sequence[str],
    count: int,
    urls: Sequence[str],
    pipelines: Sequence[str],
    server_flags: Sequence[str],
    compare: Sequence[str],
    speech: Path | None,
    corpus: Path | None,
    seed: int,
    join: int,
    turns_per_call: int,
    calls: int,
    scripted: int | None,
    out: Path,
    baseline: Path | None,
) -> int:
    """Run `voice-server bench`, and return its exit status."""
    if speech and corpus:
        raise VoiceServerError("Give --speech or --corpus, not both.")
    if join > 1 and not corpus:
        raise VoiceServerError("--join needs --corpus, whose manifest says which turns have no pause.")
    names, variants = _scenario_names(scenarios), {flags: _split(flags) for flags in ["", *compare]}
    for pipeline in [] if urls else pipelines:
        load_plugin("pipeline", pipeline)
    before = results.read_baseline(baseline) if baseline else None
    paths = results.output_paths(out, baseline)
    trial_log = TrialLog()
    kinds = [kind for name in names for kind in (SCENARIOS[name].kinds if name in SCENARIOS else ["turn"])]
    spoken = asyncio.run(
        Corpus(corpus, seed).speech(dict.fromkeys(kinds), count, settings, join)
        if corpus
        else gather_speech(speech, dict.fromkeys(kinds), count, settings, trial_log.tell, seed)
    )
    chat = None if scripted is None else ScriptedChat()
    sources = "; ".join(f"{kind}: {source}" for kind, source in spoken.sources.items()) or "synthesised"
    trial_log.tell(f"Speech: {sources}.")

    async def call(url: str, label: str) -> None:
        for pipeline in pipelines or [""]:
            title = f"{pipeline} {label}".strip() or settings.pipeline
            target = Target(url, pipeline or None, settings.media_address, chat)
            if not await warm_up(target, spoken) and chat:
                trial_log.tell(f"{title} did not ask the scripted model, so it is judged by its audio alone.")
                target = replace(target, chat=None)
            for name in [name for name in names if name in SCENARIOS]:
                trials = trial_count(name, spoken, count) if corpus else count
                plan = Plan(name, trials, calls if name == "calls" else 1, turns_per_call)
                await run_scenario(
                    plan, target, spoken, trial_log.begin(title, name, SCENARIOS[name].meaning, trials)
                )

    status = 0
    try:
        with trial_log.progress, ExitStack() as stack:
            if scripted is not None:
                model = stack.enter_context(scripted_model(scripted, chat))
                settings = settings.model_copy(update={"llm_url": model})
                server_flags = [*server_flags, f"--llm-url={model}"]
            if "engines" in names:
                on_trial = trial_log.begin("engines", "engines", engines.MEANING, count)
                asyncio.run(engines.time_engines(settings, spoken.clips["turn"], count, on_trial))
            for url in urls if names != ["engines"] else []:
                asyncio.run(call(url, url.partition("?")[0].rpartition("@")[2]))  # no secret in a report
            for label, flags in variants.items():
                if (label or not urls) and names != ["engines"]:
                    with served(agent_file or OWN_AGENT, [*server_flags, *flags]) as server:
                        asyncio.run(call(server.url, label))
    except (KeyboardInterrupt, VoiceServerError) as error:  # what has been measured is kept
        if not trial_log.runs:
            raise
        trial_log.tell(f"Stopped early. {error}")
        status = 1
    about = {"date": f"{datetime.now():%Y-%m-%d %H:%M}", "cores": usable_cores(), "speech": sources}
    results.write(about | {"skipped": spoken.skipped, "runs": (runs := trial_log.runs)}, paths)
    return status | results.judge(runs, before, sources)


def _scenario_names(given: Sequence[str]) -> list[str]:
    known = [*SCENARIOS, "engines"]
    names = []
    for name in given:
        matches = [each for each in known if each in (name, f"{name}s")] if name != "all" else [*SCENARIOS]
        if not matches:
            raise VoiceServerError(f"There is no scenario {name!r}. Choose from: {', '.join(known)}, all.")
        names += matches
    return list(dict.fromkeys(names))


def _split(flags: str) -> list[str]:
    try:
        return shlex.split(flags)
    except ValueError as error:
        raise VoiceServerError(f"--compare {flags}: {error}.") from None
