"""Makes a flag of each setting.

The settings are slow to import, so the flags are added only once a command runs, and not for `--help`.
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from voice_server.settings import Settings

Command = Callable[..., None]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", envvar="VOICE_SERVER_CONFIG", help="A TOML file of settings.")
]
_commands: dict[Command, tuple[list[inspect.Parameter], tuple[str, ...]]] = {}


def with_setting_flags(*names: str) -> Callable[[Command], Command]:
    """Mark a command as taking the named settings as flags, or all of them if none is named.

    Once `add_setting_flags` has run, their values arrive in the command's `**flags`.
    """

    def decorate(command: Command) -> Command:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        _commands[command] = own, names
        _declare(command, own)
        return command

    return decorate


def add_setting_flags() -> None:
    """Add the settings' flags to each command that `with_setting_flags` has marked."""
    from voice_server.settings import Settings

    # Secrets have none: a command line is visible to every user of the machine.
    fields = {
        name: field for name, field in Settings.model_fields.items() if "Secret" not in str(field.annotation)
    }
    flags = {
        name: _flag(name, field.description, field.get_default(call_default_factory=True))
        for name, field in fields.items()
    }
    for command, (own, names) in _commands.items():
        _declare(command, own + [flags[name] for name in names or flags if name in flags])


def settings_from(flags: dict[str, str | None], file: Path | None = None) -> "Settings":
    """Load the settings from a command's flags, the variables and its TOML file."""
    from voice_server.cli.configuration import load_settings

    return load_settings(flags, file)


def _declare(command: Command, parameters: list[inspect.Parameter]) -> None:
    """Set the signature that Typer reads a command's options from."""
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


def _flag(name: str, description: str | None, default: object) -> inspect.Parameter:
    default = ",".join(default) if isinstance(default, list) else default
    shown = str(default) if default or default == 0 else False
    option = typer.Option(help=description, show_default=shown, metavar="VALUE")
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=None, annotation=Annotated[str | None, option])
