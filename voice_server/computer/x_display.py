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
from voice_server.computer.actions import Aimed
from voice_server.computer.attempts import OpenSurface
from voice_server.computer.pictures import jpeg_of
from voice_server.computer.reading_out import Reader
from voice_server.computer.screen import SIZE, Broken, Item, Refused, Screen
from voice_server.computer.vault import Vault
from voice_server.computer.warden import Warden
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
    command: Sequence[str]
    confirms: bool
    vault: Vault

    @classmethod
    def checked(cls, command: str | Sequence[str], confirms: bool, vault: Vault) -> "Program":
        if not (words := shlex.split(command) if isinstance(command, str) else list(command)):
            raise ValueError("desktop: command must name a program")
        if missing := [name for name in ("Xvfb", "xdotool", "bwrap", words[0]) if not shutil.which(name)]:
            raise VoiceServerError(
                f"desktop needs {' and '.join(missing)} (apt install xvfb xdotool bubblewrap)."
            )
        return cls(words, confirms, vault)


class Display:
    def __init__(self, program: Program, shell: Shell, screen_folder: int, warden: Warden) -> None:
        self._program, self._shell, self._screen_folder, self._warden = program, shell, screen_folder, warden
        self.frame = self._pixels = b""

    async def look(self, *, picture: bool = False) -> Screen:
        titles = (await self._run(TITLES)).splitlines()[:20]
        await in_thread(self.capture)
        return Screen(
            "desktop", "", [Item("window", self._program.vault.hide(t)) for t in titles], self.frame
        )

    async def visible_text(self) -> list[str]:
        return []

    async def question_for(self, action: Aimed) -> str:
        reader = Reader(self._warden.driver.language, self._program.vault)
        phrase = reader.language.phrase
        if name := action.action.secret:  # nothing here can tell whether it will be shown
            label = reader.label(action.label) if action.on else "the window"
            return phrase("shall_type_secret", name=reader.label(name), label=label)
        asks = self._program.confirms and action.action.do not in ("scroll", "wait")
        return phrase("go_ahead", action=action.in_words(reader.label, reader.value)) if asks else ""

    async def do(self, action: Aimed, agreed: str) -> None:
        given = action.action
        on, to = (
            "mousemove {:.0f} {:.0f}".format(*at) if isinstance(at, tuple) else ""
            for at in (action.on, action.to)
        )
        match given.do:
            case "click":
                command = f"{on} click 1"
            case "type":
                text = self._program.vault.value_of(given.secret) if given.secret else given.text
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
        """Xvfb keeps the screen in an XWD file. The program could put anything in its place."""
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
    return nullcontext(partial(_opened, program, files))


@asynccontextmanager
async def _opened(
    program: Program, files: Layers | None, warden: Warden, watcher: Watcher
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
        display = Display(program, shell, descriptor, warden)
        stack.callback(asyncio.create_task(keep_capturing()).cancel)
        yield display
