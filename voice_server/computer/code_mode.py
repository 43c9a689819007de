"""A lasting Python interpreter in the sandbox, whose `page` can only ask for actions."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from voice_server.builtin.bubblewrap import PYTHON
from voice_server.builtin.layers import Layers
from voice_server.builtin.shell import Shell
from voice_server.builtin.watchdog import Limits
from voice_server.computer.actions import parse_action
from voice_server.computer.executor import ActionExecutor
from voice_server.computer.screen import Refused
from voice_server.tools.threads import in_thread
from voice_server.tools.tool import ToolError

PROGRAM = Path(__file__).with_name("interpreter_program.py")
LIMITS = Limits(seconds=900, memory_mb=512, processes=16, disk_mb=64, output_characters=20_000)
SECONDS = 20  # for the code between two uses of `page`
MOST_REQUESTS, PRINTED_CHARACTERS = 100, 2000
SHOWN_FIELDS = ("role", "name", "context", "value", "url")


class Interpreter:
    """A sandboxed Python process whose variables last from one piece of code to the next."""

    def __init__(self, executor: ActionExecutor) -> None:
        self._executor, self._folder = executor, TemporaryDirectory()
        self._shell: Shell | None = None

    async def run(self, code: str) -> str:
        """Run the code, taking the actions that it asks for. Return what it printed, or why it stopped."""
        seen = self._executor.log.screen
        try:
            message = await self._exchange({"code": code})
            for _ in range(MOST_REQUESTS):
                if "printed" in message:
                    return str(message["printed"])[-PRINTED_CHARACTERS:] or "nothing."
                answer: dict[str, Any] = {}
                try:
                    if "action" in message:
                        await self._executor.take(parse_action(message["action"]), seen)
                    else:
                        await self._executor.look()
                        seen = self._executor.log.screen
                        answer["items"] = [
                            {"number": number} | {key: asdict(item)[key] for key in SHOWN_FIELDS}
                            for number, item in enumerate(seen.items, 1)
                        ]
                except Refused as refusal:
                    answer["refused"] = str(refusal)
                message = await self._exchange(answer)
            raise ToolError(f"It used `page` more than {MOST_REQUESTS} times.")
        except BaseException as error:
            await self._stop()  # it is halfway through its code
            if not isinstance(error, ToolError):
                raise
            return f"{error} Its variables are lost."

    async def aclose(self) -> None:
        await self._stop()
        self._folder.cleanup()

    async def _stop(self) -> None:
        shell, self._shell = self._shell, None
        if shell:
            await in_thread(shell.stop)

    async def _exchange(self, message: dict[str, Any]) -> dict[str, Any]:
        """Send one message to the process, which is started if need be, and return its reply."""

        def exchange() -> str:
            if not self._shell:
                self._shell = Shell(Layers(Path(self._folder.name)), LIMITS)
                self._shell.run(
                    f"coproc PY {{ {PYTHON} -c {shlex.quote(PROGRAM.read_text())} 2>/dev/null; }}"
                )
            sending = f"printf '%s\\n' {shlex.quote(json.dumps(message))} >&${{PY[1]}}"
            return self._shell.run(
                f'{sending}; read -r -t {SECONDS} -u ${{PY[0]}} line && printf %s "$line"'
            )[0]

        try:
            if isinstance(answer := json.loads(await in_thread(exchange)), dict):
                return answer
        except (ValueError, RecursionError):
            pass
        raise ToolError(f"It crashed, or took more than {SECONDS} seconds or {LIMITS.memory_mb} MB.")
