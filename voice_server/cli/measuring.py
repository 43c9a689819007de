"""Declares the commands that inspect or measure calls: `calls`, `profile`, `replay` and `bench`."""

from pathlib import Path
from typing import Annotated

import typer

from voice_server.cli.flags import ConfigFile, settings_from, with_setting_flags

app = typer.Typer()
Export = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Export to this file, or - for the output.")
]


@app.command()
@with_setting_flags("data_dir", "project")
def calls(
    last: Annotated[int, typer.Option(min=1, max=10**6, help="How many.")] = 20,
    config: ConfigFile = None,
    **flags: str | None,
) -> None:
    """List the stored calls."""
    from voice_server.cli.profile import show_calls

    show_calls(settings_from(flags, config), last)


@app.command()
@with_setting_flags("data_dir", "project")
def profile(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[CALL_ID]...", help="Ids, their starts, or journal files. Default: the last call."
        ),
    ] = None,
    last: Annotated[int | None, typer.Option(min=1, max=10**4, help="The newest calls, this many.")] = None,
    json: Export = None,
    csv: Export = None,
    perfetto: Export = None,
    config: ConfigFile = None,
    **flags: str | None,
) -> None:
    """Show where the time went: a waterfall for one call, percentiles for many."""
    from voice_server.cli.profile import show_profile

    exports = {"json": json, "csv": csv, "perfetto": perfetto}
    raise typer.Exit(show_profile(names or [], last, exports, settings_from(flags, config)))


@app.command()
@with_setting_flags()
def replay(
    name: Annotated[str, typer.Argument(metavar="CALL_ID", help="An id, its start, or a journal file.")],
    agent_file: Annotated[
        Path | None, typer.Option("--agent", metavar="AGENT.py", help="Play the recording to this agent.")
    ] = None,
    config: ConfigFile = None,
    **flags: str | None,
) -> None:
    """Run a journal through the floor or, with --agent or other settings, its recording."""
    from voice_server.cli.replay import replay_floor, replay_recording

    settings = settings_from(flags, config)
    if agent_file or any(
        value is not None for flag, value in flags.items() if flag not in ("data_dir", "project")
    ):
        raise typer.Exit(replay_recording(name, agent_file, settings))
    raise typer.Exit(replay_floor(name, settings))


@app.command()
@with_setting_flags()
def bench(
    agent_file: Annotated[
        Path | None, typer.Argument(metavar="[AGENT.py]", help="Instead of the benchmark's own agent.")
    ] = None,
    scenario: Annotated[
        list[str] | None,
        typer.Option(
            help="turns (the default), interruptions, backchannels, sounds, echo, noise, loss, "
            "jitter, calls, all, "
            "or engines to time each model alone. Repeat it, or use commas."
        ),
    ] = None,
    count: Annotated[
        int, typer.Option("-n", "--count", min=1, max=10**4, help="Trials of each scenario.")
    ] = 20,
    url: Annotated[list[str] | None, typer.Option(help="Call this SDP route, and start no server.")] = None,
    compare: Annotated[
        list[str] | None, typer.Option(metavar="FLAGS", help='Also a server with these, as "--llm-model X".')
    ] = None,
    speech: Annotated[Path | None, typer.Option(metavar="DIR", help="Recordings to speak.")] = None,
    corpus: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Recordings with a manifest.jsonl of words and times.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Decides which recordings are spoken.")] = 0,
    join: Annotated[int, typer.Option(min=1, max=100, help="Clips of the corpus spoken as one turn.")] = 1,
    turns_per_call: Annotated[int, typer.Option(min=1, max=10**4, help="Turns before hanging up.")] = 1,
    calls: Annotated[int, typer.Option(min=2, max=500, help="Calls at once in the calls scenario.")] = 3,
    scripted: Annotated[
        int | None,
        typer.Option(
            metavar="PORT", min=0, max=65535, help="Serve a scripted chat model here; 0 picks a port."
        ),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Written as .json and as .html.")] = Path("bench"),
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Fail if worse than this .json.")
    ] = None,
    config: ConfigFile = None,
    **flags: str | None,
) -> None:
    """Call over WebRTC, and time what is heard. --pipeline takes several, with commas."""
    from voice_server.engines.plugins import load_plugin

    pipelines = (flags.pop("pipeline") or "").replace(",", " ").split()
    server_flags = [
        f"--{k.replace('_', '-')}={v}" for k, v in (flags | {"config": config}).items() if v is not None
    ]
    raise typer.Exit(
        load_plugin("benchmark", "latency")(
            settings_from(flags, config),
            agent_file=agent_file,
            scenarios=" ".join(scenario or ["turns"]).lower().replace(",", " ").split(),
            count=count,
            urls=url or [],
            pipelines=pipelines,
            server_flags=server_flags,
            compare=compare or [],
            speech=speech,
            corpus=corpus,
            seed=seed,
            join=join,
            turns_per_call=turns_per_call,
            calls=calls,
            scripted=scripted,
            out=out,
            baseline=baseline,
        )
    )
