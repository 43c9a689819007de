"""Runs the scenarios against each thing to be compared, and writes what came of them."""

import asyncio
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from voice_server.engines.plugins import load_plugin
from voice_server.engines.scheduler import usable_cores
from voice_server.errors import VoiceServerError
from voice_server.settings import Settings

from . import engines, results
from .clips import Speech, gather_speech
from .figures import figures_of
from .report import Run
from .servers import scripted_model, served
from .trials import SCENARIOS, Target, Trial, run_trial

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
    """Returns the exit status."""
    names, variants = _scenario_names(scenarios), {flags: _split(flags) for flags in ["", *compare]}
    for pipeline in [] if urls else pipelines:
        load_plugin("pipeline", pipeline)
    before = results.read_baseline(baseline) if baseline else None
    paths = results.output_paths(out, baseline)
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

    def tell(text: str) -> None:
        console.print(results.printable(text))

    kinds = dict.fromkeys(
        kind for name in names for kind in (SCENARIOS[name].kinds if name in SCENARIOS else ["turn"])
    )
    spoken = asyncio.run(gather_speech(speech, kinds, count, settings, tell))
    sources = "; ".join(f"{kind}: {source}" for kind, source in spoken.sources.items()) or "synthesised"
    tell(f"Speech: {sources}.")
    runs: list[Run] = []
    finished = False
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        if scripted is not None:
            url = stack.enter_context(scripted_model(scripted))
            settings, server_flags = (
                settings.model_copy(update={"llm_url": url}),
                [*server_flags, f"--llm-url={url}"],
            )
        progress = stack.enter_context(
            Progress(
                *Progress.get_default_columns(),
                MofNCompleteColumn(),
                console=console,
                disable=not console.is_terminal,
            )
        )

        def new_run(label: str, name: str, meaning: str) -> Callable[[Trial], None]:
            runs.append(
                run := {"target": label, "scenario": name, "meaning": meaning, "trials": (trials := [])}
            )
            bar = progress.add_task(name, total=count)

            def add(trial: Trial) -> None:
                trials.append(trial)
                progress.advance(bar)
                tell(f"{run['target']}, {name} {len(trials)}/{count}: {results.trial_in_words(trial)}")

            return add

        if "engines" in names:
            names.remove("engines")
            asyncio.run(
                engines.time_engines(
                    settings, spoken.clips["turn"], count, new_run("engines", "engines", engines.MEANING)
                )
            )
        agent = agent_file or Path(__file__).with_name("agent.py")
        for label, url in _servers(urls, agent, server_flags, variants) if names else []:
            for pipeline in pipelines or [""]:
                target = Target(url, pipeline or None, settings.media_address)
                title = " ".join(filter(None, [pipeline, label])) or settings.pipeline
                for name in names:
                    at_once = calls if name == "calls" else 1
                    asyncio.run(
                        _run(
                            name,
                            target,
                            spoken,
                            count,
                            at_once,
                            new_run(title, name, SCENARIOS[name].meaning),
                        )
                    )
        finished = True
    runs = [run | {"figures": figures_of(run["trials"])} for run in runs if run["trials"]]
    about: dict[str, Any] = {
        "date": f"{datetime.now():%Y-%m-%d %H:%M}",
        "cores": usable_cores(),
        "speech": sources,
    }
    results.write(about | {"skipped": spoken.skipped, "runs": runs}, paths)
    return int(not finished) | results.judge(runs, before, sources)


def _scenario_names(given: Sequence[str]) -> list[str]:
    known = [*SCENARIOS, "engines"]
    names = []
    for name in given:
        if not (
            matches := list(SCENARIOS)
            if name == "all"
            else [each for each in known if each in (name, f"{name}s")]
        ):
            raise VoiceServerError(f"There is no scenario {name!r}. Choose from: {', '.join(known)}, all.")
        names += matches
    return list(dict.fromkeys(names))


def _split(flags: str) -> list[str]:
    try:
        return shlex.split(flags)
    except ValueError as error:
        raise VoiceServerError(f"--compare {flags}: {error}.") from None


def _servers(
    urls: Sequence[str], agent: Path, flags: Sequence[str], variants: dict[str, list[str]]
) -> Iterator[tuple[str, str]]:
    """Each one's label and address. Ours run one at a time, so that each has the machine to itself."""
    yield from ((url.partition("?")[0].rpartition("@")[2], url) for url in urls)
    for label, extra in variants.items():
        if label or not urls:
            with served(agent, [*flags, *extra]) as server:
                yield label, server.url


async def _run(
    name: str, target: Target, speech: Speech, count: int, at_once: int, on_trial: Callable[[Trial], None]
) -> None:
    numbers = iter(range(count))

    async def one_line(place: int) -> None:
        await asyncio.sleep(place * STAGGER_SECONDS)
        for number in numbers:
            on_trial(await run_trial(name, number, target, speech))

    await asyncio.gather(*map(one_line, range(at_once)))
