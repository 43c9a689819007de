"""What programs may rely on. A line of `interface.txt` may be added, and never changed or taken out.

`python tests/test_interface.py` prints today's lines.
"""

import dataclasses
import inspect
import re
from importlib import import_module
from pathlib import Path

import typer
from servers import fake_engines

from voice_server import Agent
from voice_server.call.roster import Roster
from voice_server.cli.flags import add_setting_flags
from voice_server.cli.main import app
from voice_server.journal.events import Event
from voice_server.server.service import Service
from voice_server.settings import Settings

ROOT = Path(__file__).parents[1]
PACKAGES = ("", ".builtin", ".computer", ".details", ".embedding", ".testing")
HANDED_OUT = {"voice_server.tools.call_control": ["CallControl"]}  # public, though never imported by name
MADE_BY_THE_SERVER = ("Caller", "Mounted")
FOR_THE_INSPECTOR = ("GET /calls", "GET /calls/{call_id}/timeline", "GET /calls/{call_id}/recording")


def arguments_of(name, function):
    """A line for each, so that adding one breaks none."""
    yield name
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, each in enumerate(parameters):
        if not each.name.startswith("_"):
            how = "by keyword" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f"at {place}"
            yield f"{name}({each.name}) {how}"


def python_lines(name, thing):
    if not inspect.isclass(thing):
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


def command_lines(name, command):
    settings = [each for each in command.params if each.name in Settings.model_fields]
    takes_all = len(settings) > len(Settings.model_fields) / 2
    yield from [f"{name} --EACH-SETTING"] * takes_all
    yield from (f"{name} {each.opts[0]}" for each in command.params if not (takes_all and each in settings))
    for word, inner in getattr(command, "commands", {}).items():
        yield from [f"{name} {word}", *command_lines(f"{name} {word}", inner)]


def route_lines():
    settings = Settings(twilio_auth_token="token", public_url="https://voice.example")
    server = Service(Roster(Agent("")), "test", fake_engines(), settings).app

    def walk(routes):
        for route in routes:
            if inner := getattr(route, "original_router", None):
                yield from walk(inner.routes)
            elif hasattr(route, "endpoint"):
                yield from (f"{method} {route.path}" for method in getattr(route, "methods", ["WebSocket"]))

    return [line for line in walk(server.routes) if line not in FOR_THE_INSPECTOR]


def event_lines():
    """Those in the manual's table. It says that the others may change."""
    table = (ROOT / "docs/http.md").read_text().partition("| type | fields |")[2].partition("\n\n")[0]
    public = {name for row in table.splitlines()[2:] for name in re.findall(r"`(\w+)`", row.split("|")[1])}
    for event in Event.__subclasses__():
        if event.type in public:
            yield from (f"event {event.type}.{field.name}" for field in dataclasses.fields(event))


def todays():
    add_setting_flags()
    modules = {f"voice_server{package}": None for package in PACKAGES} | HANDED_OUT
    lines = [*command_lines("voice-server", typer.main.get_command(app)), *route_lines(), *event_lines()]
    for path, names in modules.items():
        for name in names or import_module(path).__all__:
            lines += python_lines(f"{path}.{name}", getattr(import_module(path), name))
    return sorted({*lines, *(f"setting {name}" for name in Settings.model_fields)})


def test_the_public_interface_is_the_pinned_one():
    assert todays() == Path(__file__).with_name("interface.txt").read_text().splitlines()


if __name__ == "__main__":
    print(*todays(), sep="\n")
