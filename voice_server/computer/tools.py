"""The `browser` and `desktop` tools."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path
from typing import cast

from voice_server.builtin.layers import Layers, existing_folder, layers_for
from voice_server.computer import x_display
from voice_server.computer.attempts import Attempts
from voice_server.computer.browsing.chromium import find_chromium, launched
from voice_server.computer.browsing.site import HostAllowlist, Site
from voice_server.computer.executor import OpenSurface
from voice_server.computer.grounding import Grounding
from voice_server.computer.planner import RunOptions
from voice_server.computer.screen import Broken
from voice_server.computer.secret_store import SecretStore
from voice_server.computer.watching import Watching
from voice_server.tasks.context import Context
from voice_server.tasks.driver_context import NoConsent
from voice_server.tools.context import ToolContext
from voice_server.tools.tool import AnyTool, Driver, Signature, ToolError

SECONDS = 900.0
MOST_AT_ONCE = 4  # in one process: each takes some hundreds of MB
_task_slots = threading.BoundedSemaphore(MOST_AT_ONCE)


def browser(
    start_url: str,
    allow: Iterable[str] = (),
    *,
    about: str = "",
    secrets: Mapping[str, str] | None = None,
    harmless: Iterable[str] = (),
    downloads: str | os.PathLike[str] | None = None,
    shared: bool = False,
    vision: bool = False,
    grounding: Grounding | None = None,
    code: bool = False,
    watching: Watching | bool = True,
    attempts: int = 1,
    reset: Callable[[], object] | None = None,
    steps: int = 30,
    chromium: str | os.PathLike[str] | None = None,
) -> AnyTool:
    """Make the tool `use_browser`, which works on a site in a fresh Chromium.

    Args:
        allow: Hosts such as `example.com`, `example.com:8080` or `*.example.com`. By default, the start's.
        about: What the site is for, by which a caller's requests are routed to it.
        secrets: Values that a model may have typed by name, and never sees.
        harmless: Paths such as `/api/search*` to which a page may post without consent.
        downloads: A folder. Without one, nothing is downloaded. Each caller sees only their own in it.
        shared: Downloads go into the folder itself.
        vision: The reasoner also gets screenshots.
        code: The reasoner may write Python.
        attempts: Runs, of which a judge picks one. Without `reset`, several may only read.
        reset: Undoes all that an attempt may have done.
        steps: Decisions that a run may take.
    """
    options = RunOptions(
        SecretStore(secrets or {}), vision, grounding, code, _watching(watching), steps, attempts, reset
    )
    folder = None if downloads is None else existing_folder(downloads)
    site = Site(
        start_url, HostAllowlist(start_url, _listed(allow)), _listed(harmless), folder, options.secret_store
    )
    program = find_chromium(chromium)
    description = f"Find, read, book, buy, fill in or send something on the website. {about}"

    def start(files: Layers | None) -> AbstractAsyncContextManager[OpenSurface]:
        return launched(program, replace(site, downloads=files.written if files else None))

    return _driver("use_browser", description, options, start, folder, shared=shared)


def desktop(
    command: str | Sequence[str],
    folder: str | os.PathLike[str] | None = None,
    *,
    about: str = "",
    secrets: Mapping[str, str] | None = None,
    confirm: bool = True,
    shared: bool = False,
    grounding: Grounding | None = None,
    code: bool = False,
    watching: Watching | bool = True,
    steps: int = 30,
) -> AnyTool:
    """Make the tool `use_desktop`, which runs an X program in the sandbox, for a reasoner that can see.

    Args:
        folder: The only files that the program can change. Without one, nothing outlasts the task.
        confirm: With a folder, ask before each click and key, since there is no telling what they do.
        shared: Changes go into the folder itself, and not to each caller's own copy.
    """
    options = RunOptions(
        SecretStore(secrets or {}), True, grounding, code, _watching(watching), steps, needs_vision=True
    )
    home: Path | None = None if folder is None else existing_folder(folder)
    program = x_display.Program.checked(command, confirm and bool(home), options.secret_store)

    def start(files: Layers | None) -> AbstractAsyncContextManager[OpenSurface]:
        return x_display.opener(program, files)

    description = f"Do something in a program on the computer's desktop. {about}"
    return _driver("use_desktop", description, options, start, home, shared=shared)


def _driver(
    name: str,
    description: str,
    options: RunOptions,
    start: Callable[[Layers | None], AbstractAsyncContextManager[OpenSurface]],
    folder: Path | None,
    *,
    shared: bool,
) -> Driver:
    """Make the tool that runs a task on the surfaces that `start` opens."""
    for limit in ("steps", "attempts"):
        if not isinstance(value := getattr(options, limit), int) or value < 1:
            raise ValueError(f"{name}: {limit} must be a whole number above 0, not {value!r}")

    async def drive(ctx: ToolContext) -> str:
        driver = await (context := cast(Context, ctx)).driver_context()
        files = await layers_for(context, folder, shared=shared, writes=True) if folder else None
        if not _task_slots.acquire(blocking=False):
            raise ToolError(driver.language.phrase("too_many"))
        try:
            async with start(files) as open_surface:
                result = await Attempts(driver, open_surface, options).best()
        except NoConsent as error:
            raise ToolError(f"There was no consent to {error}, so the work was stopped.") from None
        except Broken as error:
            raise ToolError(f"{driver.language.phrase('could_not')} {error}") from None
        finally:
            _task_slots.release()
        if not result.done:
            raise ToolError(result.words)
        return result.words

    return Driver(
        drive, name, description.strip(), Signature(name, drive), timeout=SECONDS * options.attempts
    )


def _watching(given: Watching | bool) -> Watching:
    return given if isinstance(given, Watching) else Watching(given, given, given)


def _listed(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)
