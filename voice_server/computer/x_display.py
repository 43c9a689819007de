"""A virtual X display as a surface. The display, its program and the mouse all live in the sandbox."""

import asyncio
import os
import re
import secrets
import shlex
import shutil
import struct
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from voice_server.builtin.layers import Layers
from voice_server.builtin.shell import Shell
from voice_server.builtin.watchdog import Limits
from voice_server.computer.actions import ResolvedAction
from voice_server.computer.executor import OpenSurface
from voice_server.computer.guardrail import ActionGuardrail, QuestionWording
from voice_server.computer.pictures import jpeg_of
from voice_server.computer.screen import SIZE, Broken, Item, Refused, Screen
from voice_server.computer.secret_store import SecretStore
from voice_server.computer.watching import SAMPLE_SECONDS, Watcher
from voice_server.errors import VoiceServerError
from voice_server.tools.threads import in_thread

LIMITS = Limits(seconds=900, memory_mb=2048, processes=256, disk_mb=1024, output_characters=2000)
SETTLE_SECONDS = 0.5
WHEEL = {"up": 4, "down": 5, "left": 6, "right": 7}
KEYSYMS = {"Control": "ctrl", "Enter": "Return", "Backspace": "BackSpace", "Space": "space"}
KEYSYMS |= {"PageUp": "Prior", "PageDown": "Next"}
START = """export DISPLAY=:1
Xvfb :1 -screen 0 {width}x{height}x24 -nolisten tcp -noreset -extension GLX -extension MIT-SHM \\
    -fbdir {screen} &>/tmp/log &
for _ in $(seq 100); do xdotool getmouselocation &>/dev/null && break; sleep 0.1; done
{command} &>>/tmp/log &
timeout 30 xdotool search --sync --onlyvisible --name . >/dev/null || {{ tail -n 2 /tmp/log; false; }}"""
TITLES = (
    "for w in $(timeout 5 xdotool search --onlyvisible --name .); do timeout 1 xdotool getwindowname $w; done"
)


@dataclass(frozen=True)
class Program:
    """The X program of a desktop, and how it may be used."""

    command: Sequence[str]
    confirms: bool
    secret_store: SecretStore

    @classmethod
    def checked(cls, command: str | Sequence[str], confirms: bool, secret_store: SecretStore) -> "Program":
        """Make a `Program`, or raise if it or a program that the desktop needs is missing."""
        if not (words := shlex.split(command) if isinstance(command, str) else list(command)):
            raise ValueError("desktop: command must name a program")
        if missing := [name for name in ("Xvfb", "xdotool", "bwrap", words[0]) if not shutil.which(name)]:
            raise VoiceServerError(
                f"desktop needs {' and '.join(missing)} (apt install xvfb xdotool bubblewrap)."
            )
        return cls(words, confirms, secret_store)


class Display:
    """The `Surface` of a sandboxed Xvfb, driven by xdotool."""

    def __init__(
        self, program: Program, shell: Shell, screen_folder: int, guardrail: ActionGuardrail
    ) -> None:
        self._program, self._shell, self._screen_folder, self._guardrail = (
            program,
            shell,
            screen_folder,
            guardrail,
        )
        self.frame = self._pixels = b""

    async def look(self, *, picture: bool = False) -> Screen:
        titles = (await self._run(TITLES)).splitlines()[:20]
        await in_thread(self.capture)
        return Screen(
            "desktop", "", [Item("window", self._program.secret_store.hide(t)) for t in titles], self.frame
        )

    async def visible_text(self) -> list[str]:
        return []

    async def question_for(self, action: ResolvedAction) -> str:
        wording = QuestionWording(self._guardrail.driver.language, self._program.secret_store)
        phrase = wording.language.phrase
        if name := action.action.secret:  # nothing here can tell whether it will be shown
            label = wording.label(action.label) if action.on else "the window"
            return phrase("shall_type_secret", name=wording.label(name), label=label)
        asks = self._program.confirms and action.action.do not in ("scroll", "wait")
        return phrase("go_ahead", action=action.in_words(wording.label, wording.value)) if asks else ""

    async def do(self, action: ResolvedAction, agreed: str) -> None:
        given = action.action
        on, to = (
            "mousemove {:.0f} {:.0f}".format(*at) if isinstance(at, tuple) else ""
            for at in (action.on, action.to)
        )
        match given.do:
            case "click":
                command = f"{on} click 1"
            case "type":
                text = self._program.secret_store.value_of(given.secret) if given.secret else given.text
                command = f"{on and f'{on} click 1'} type -- {shlex.quote(text)}"
            case "keys":
                keys = re.sub(
                    r"\w+", lambda key: KEYSYMS.get(key[0], key[0].removeprefix("Arrow")), given.text
                )
                command = f"{on} key {' '.join(keys.split())}"
            case "scroll":
                command = f"{on} click --repeat 5 {WHEEL[given.text or 'down']}"
            case "drag":
                command = f"{on} mousedown 1 sleep 0.1 {to} sleep 0.1 mouseup 1"
            case "wait":
                command = f"sleep {action.seconds}"
            case _:
                raise Refused(f"There is no {given.do} on a desktop.")
        await self._run(f"timeout 60 xdotool {command}")
        await asyncio.sleep(SETTLE_SECONDS)

    def capture(self) -> None:
        """Update `frame` from the XWD file in which Xvfb keeps the screen.

        The sandboxed program could put anything in that file's place, so links are not followed and errors
        are ignored.
        """
        flags, length = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, 4 * SIZE[0] * SIZE[1]
        with suppress(OSError, ValueError, struct.error):
            with os.fdopen(os.open("Xvfb_screen0", flags, dir_fd=self._screen_folder), "rb") as file:
                header = struct.unpack(">25I", file.read(100) or b"")
                file.seek(header[0] + 12 * header[19])  # past the header and the colours
                pixels = file.read(length)
            if pixels != self._pixels:
                self.frame, self._pixels = (
                    jpeg_of(Image.frombytes("RGB", SIZE, pixels, "raw", "BGRX")),
                    pixels,
                )

    async def _run(self, command: str) -> str:
        output, _ = await in_thread(lambda: self._shell.run(command))
        if not self._shell.alive:
            raise Broken(f"The desktop was stopped by {self._shell.stopped_by or 'a crash'}.")
        return output


def opener(program: Program, files: Layers | None) -> AbstractAsyncContextManager[OpenSurface]:
    """Return a context that gives the function to open a desktop with this program."""
    return nullcontext(partial(_opened, program, files))


@asynccontextmanager
async def _opened(
    program: Program, files: Layers | None, guardrail: ActionGuardrail, watcher: Watcher
) -> AsyncIterator[Display]:
    async def keep_capturing() -> None:
        while True:
            await in_thread(display.capture)
            await asyncio.sleep(SAMPLE_SECONDS)

    with ExitStack() as stack:
        layers = files or Layers(Path(stack.enter_context(TemporaryDirectory())))
        (screen := layers.written / f".screen-{secrets.token_hex(4)}").mkdir()
        stack.callback(shutil.rmtree, screen, ignore_errors=True)
        stack.callback(os.close, descriptor := os.open(screen, os.O_RDONLY))
        stack.callback((shell := await in_thread(lambda: Shell(layers, LIMITS))).stop)
        script = START.format(
            width=SIZE[0], height=SIZE[1], screen=screen.name, command=shlex.join(program.command)
        )
        output, status = await in_thread(lambda: shell.run(script))
        if status != 0:
            raise Broken(f"{program.command[0]} opened no window. {output}")
        await asyncio.sleep(SETTLE_SECONDS)
        display = Display(program, shell, descriptor, guardrail)
        stack.callback(asyncio.create_task(keep_capturing()).cancel)
        yield display
