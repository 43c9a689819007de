"""`interface.txt` lists the documented interface, so that a change to it shows in a diff.

It is not frozen. A line is changed or removed only where users gain, with the upgrade step in CHANGELOG.md.
To write it anew: `python tests/test_interface.py > tests/interface.txt`.
"""

import dataclasses
import inspect
import re
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path

import typer
from fastapi import FastAPI

from voice_server import Agent
from voice_server.cli.flags import add_setting_flags
from voice_server.cli.main import app
from voice_server.embedding import mount
from voice_server.engines import protocols
from voice_server.engines.scheduler import Scheduler
from voice_server.journal.events import Event
from voice_server.settings import Settings
from voice_server.telemetry.metrics import Metrics

ROOT = Path(__file__).parents[1]
PACKAGES = ("", ".builtin", ".computer", ".details", ".embedding", ".testing")
HANDED_OUT = {"voice_server.tools.call_control": ["CallControl"]}  # public, though never imported by name
MADE_BY_THE_SERVER = ("Caller", "Mounted")
UNDOCUMENTED = re.compile(  # parts of `voice_server.testing` that only the project's own tests use
    r"Caller\.(mix|now)\b|\((word_seconds|token_delay|verdicts|hints|texts|prompts|small|rate)\)|Recogniser\(audio"
)
NAMED_BY_PROTOCOLS = (
    *(f"{protocols.__name__}.{alias}" for alias in ("Entry", "Message", "Piece")),
    *("voice_server.audio.frames.Samples", "voice_server.errors.NoVoice", "voice_server.settings.Settings"),
)
TOKEN_COUNTS = ("prompt_tokens", "output_tokens")
INTERNAL_GROUPS = {"voice_server.benchmarks", "voice_server.pipelines"}
FOR_THE_INSPECTOR = ("GET /calls", "GET /calls/{call_id}/timeline", "GET /calls/{call_id}/recording")


def arguments_of(name, function):
    """Yield a line for the function and one for each argument, so that a new argument changes no line."""
    yield name
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, each in enumerate(parameters):
        if not each.name.startswith("_"):
            how = "by keyword" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f"at {place}"
            yield f"{name}({each.name}) {how}"


def python_lines(name, thing):
    if not (inspect.isclass(thing) or inspect.isfunction(thing)):  # a ready-made tool
        yield name
    elif inspect.isfunction(thing):
        yield from arguments_of(name, thing)
    elif issubclass(thing, Exception):
        yield name
    else:
        made = getattr(thing, "_is_protocol", False) or thing.__name__ in MADE_BY_THE_SERVER
        # Without an `__init__` of its own, a protocol's subclass changes its signature on first use.
        bare = thing.__name__.startswith("Fake") and not dataclasses.is_dataclass(thing)
        yield from [name] if made or bare else arguments_of(name, thing)
        for member, value in vars(thing).items():
            if member.startswith("_") or thing.__name__.startswith("Fake"):
                continue
            if inspect.isfunction(value):
                yield from arguments_of(f"{name}.{member}", value)
            elif isinstance(value, property):
                yield f"{name}.{member}"


def engine_lines():
    """Yield what the author of an engine uses: the protocols, the scheduler and the entry-point groups."""
    for name, thing in vars(protocols).items():
        if inspect.isclass(thing) and thing.__module__ == protocols.__name__:
            yield from python_lines(path := f"{protocols.__name__}.{name}", thing)
            yield from (f"{path}.{attribute}" for attribute in inspect.get_annotations(thing))
    for path in NAMED_BY_PROTOCOLS:
        module, _, name = path.rpartition(".")
        yield from [path] * hasattr(import_module(module), name)
    path, scheduler = f"{Scheduler.__module__}.Scheduler", Scheduler()
    yield from [path, *[f"{path}.threads"] * hasattr(scheduler, "threads")]
    for name, lane in vars(scheduler).items():
        if hasattr(lane, "hold"):
            yield from [*arguments_of(f"{path}.{name}.run", lane.run), f"{path}.{name}.hold"]
    groups = {group for group in entry_points().groups if group.startswith("voice_server.")}
    yield from (f"entry points {group}" for group in groups - INTERNAL_GROUPS)


def command_lines(name, command):
    settings = [each for each in command.params if each.name in Settings.model_fields]
    takes_all = len(settings) > len(Settings.model_fields) / 2
    yield from [f"{name} --EACH-SETTING"] * takes_all
    yield from (f"{name} {each.opts[0]}" for each in command.params if not (takes_all and each in settings))
    for word, inner in getattr(command, "commands", {}).items():
        yield from [f"{name} {word}", *command_lines(f"{name} {word}", inner)]


def route_lines():
    mount(own := FastAPI(), "/", Agent(""), twilio_auth_token="token", public_url="https://voice.example")

    def walk(routes):
        for route in routes:
            if inner := getattr(route, "original_router", None):
                yield from walk(inner.routes)
            elif hasattr(route, "endpoint"):
                yield from (f"{method} {route.path}" for method in getattr(route, "methods", ["WebSocket"]))

    return [line for line in walk(own.routes[-1].app.routes) if line not in FOR_THE_INSPECTOR]


def event_lines():
    """Yield the events and fields of the manual's table. It says that the others may change."""
    table = (ROOT / "docs/http.md").read_text().partition("| type | fields |")[2].partition("\n\n")[0]
    rows = {name: row for row in table.splitlines()[2:] for name in re.findall(r"`(\w+)`", row.split("|")[1])}
    for event in Event.__subclasses__():
        if row := rows.get(event.type):
            named = {"at", *re.findall(r"`(\w+)`", row), *TOKEN_COUNTS * ("and tokens" in row)}
            fields = (field.name for field in dataclasses.fields(event))
            yield from (f"event {event.type}.{name}" for name in fields if name in named)


def metric_lines():
    page = (ROOT / "docs/monitoring.md").read_text()
    names = re.findall(r"# TYPE voice_server_(\w+)", Metrics().exposition(0, 0).decode())
    return [f"metric voice_server_{name}" for name in names if f"`{name}`" in page]


def web_client_lines():
    """Yield the members of `VoiceCall` that docs/http.md names."""
    section = (ROOT / "docs/http.md").read_text().partition("## In your own page")[2].partition("\n## ")[0]
    source = (ROOT / "web_client/voice-call.js").read_text().partition("class VoiceCall")[2]
    members = re.findall(r"(?m)^  (?:async |get |set )?(\w+)\b", source)
    yield from (f"web client VoiceCall.{name}" for name in members if re.search(rf"`{name}(\(\))?`", section))


def todays():
    add_setting_flags()
    modules = {f"voice_server{package}": None for package in PACKAGES} | HANDED_OUT
    lines = [*command_lines("voice-server", typer.main.get_command(app)), *route_lines(), *event_lines()]
    lines += [*engine_lines(), *metric_lines(), *web_client_lines()]
    for path, names in modules.items():
        for name in names or import_module(path).__all__:
            lines += python_lines(f"{path}.{name}", getattr(import_module(path), name))
    lines = [line for line in lines if not (".testing." in line and UNDOCUMENTED.search(line))]
    return sorted({*lines, *(f"setting {name}" for name in Settings.model_fields)})


def test_the_documented_interface_is_the_listed_one():
    assert todays() == Path(__file__).with_name("interface.txt").read_text().splitlines()


if __name__ == "__main__":
    print(*todays(), sep="\n")
