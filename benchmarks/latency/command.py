"""Runs the scenarios against each server or pipeline to be compared, and writes the results."""

import asyncio
import shlex
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import datetime
from itertools import product
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from voice_server.cores import usable_cores
from voice_server.engines.plugins import load_plugin
from voice_server.errors import VoiceServerError
from voice_server.plain_text import one_line
from voice_server.settings import Settings

from . import engines, results
from .clips import Speech, gather_speech
from .figures import figures_of
from .report import Run
from .servers import scripted_model, served
from .trials import SCENARIOS, Target, Trial, run_trial

OWN_AGENT = Path(__file__).with_name("agent.py")
STAGGER_SECONDS = 0.7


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
    calls: int,
    scripted: int | None,
    out: Path,
    baseline: Path | None,
) -> int:
    """Run `voice-server bench`, and return its exit status."""
    names, variants = _scenario_names(scenarios), {flags: _split(flags) for flags in ["", *compare]}
    for pipeline in [] if urls else pipelines:
        load_plugin("pipeline", pipeline)
    before = results.read_baseline(baseline) if baseline else None
    paths = results.output_paths(out, baseline)
    trial_log = TrialLog(count)
    kinds = [kind for name in names for kind in (SCENARIOS[name].kinds if name in SCENARIOS else ["turn"])]
    spoken = asyncio.run(gather_speech(speech, dict.fromkeys(kinds), count, settings, trial_log.tell))
    sources = "; ".join(f"{kind}: {source}" for kind, source in spoken.sources.items()) or "synthesised"
    trial_log.tell(f"Speech: {sources}.")

    async def call(url: str, label: str) -> None:
        for pipeline, name in product(pipelines or [""], [name for name in names if name in SCENARIOS]):
            title = f"{pipeline} {label}".strip() or settings.pipeline
            target = Target(url, pipeline or None, settings.media_address)
            on_trial = trial_log.begin(title, name, SCENARIOS[name].meaning)
            await _run(name, target, spoken, count, calls if name == "calls" else 1, on_trial)

    status = 0
    try:
        with trial_log.progress, ExitStack() as stack:
            if scripted is not None:
                model = stack.enter_context(scripted_model(scripted))
                settings = settings.model_copy(update={"llm_url": model})
                server_flags = [*server_flags, f"--llm-url={model}"]
            if "engines" in names:
                on_trial = trial_log.begin("engines", "engines", engines.MEANING)
                asyncio.run(engines.time_engines(settings, spoken.clips["turn"], count, on_trial))
            for url in urls:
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


async def _run(
    name: str, target: Target, speech: Speech, count: int, at_once: int, on_trial: Callable[[Trial], None]
) -> None:
    numbers = iter(range(count))

    async def one_caller(place: int) -> None:
        await asyncio.sleep(place * STAGGER_SECONDS)
        for number in numbers:
            on_trial(await run_trial(name, number, target, speech))

    await asyncio.gather(*map(one_caller, range(at_once)))


class TrialLog:
    """Keeps the trials as they finish, and shows the progress."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._runs: list[Run] = []
        self._console = console = Console(
            stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        self.progress = Progress(*columns, console=console, disable=not console.is_terminal)

    @property
    def runs(self) -> list[Run]:
        return [run | {"figures": figures_of(run["trials"])} for run in self._runs if run["trials"]]

    def tell(self, text: str) -> None:
        self._console.print(one_line(text))

    def begin(self, target: str, scenario: str, meaning: str) -> Callable[[Trial], None]:
        """Start a run, and return the function that takes its trials."""
        trials: list[Trial] = []
        self._runs.append({"target": target, "scenario": scenario, "meaning": meaning, "trials": trials})
        bar = self.progress.add_task(scenario, total=self._count)

        def add(trial: Trial) -> None:
            trials.append(trial)
            self.progress.advance(bar)
            self.tell(
                f"{target}, {scenario} {len(trials)}/{self._count}: {_in_words(trial)} [{trial['clip']}]"
            )

        return add


def _in_words(trial: Trial) -> str:
    times = [f"{name[:-3]} {value:.0f} ms" for name, value in trial.items() if isinstance(value, float)]
    facts = [name for name, value in trial.items() if value is True]
    return f"{', '.join(times + facts).replace('_', ' ') or 'failed'} {trial.get('error', '')}".strip()
