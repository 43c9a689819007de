"""python -m benchmarks.bystander [ROW ...]: runs each row beside a bystander's call, and prints a table.

The server, the bystander and the row's load are three processes. The exit status is 1 if any row fails.
"""

import asyncio
import json
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from subprocess import PIPE
from tempfile import TemporaryDirectory

import httpx2

from benchmarks.bystander.caller import Hearing
from benchmarks.bystander.row import Row, Scene, WrongOutcome
from benchmarks.bystander.rows import all_rows
from benchmarks.latency.servers import running

LONGEST_HOLE_MS = 120


@asynccontextmanager
async def scene_of(row: Row) -> AsyncIterator[Scene]:
    with TemporaryDirectory() as folder:
        async with row.prepare(data_dir := Path(folder)) as settings:
            own = [sys.executable, "-m", f"{__package__}.server", row.name, folder, json.dumps(settings)]
            start = partial(running, row.command(data_dir) if row.command else own)
            with start() as server:
                async with httpx2.AsyncClient(base_url=server.url, trust_env=False, timeout=60) as http:
                    yield Scene(server, http, data_dir, start)


async def measure(row: Row) -> tuple[Hearing, str, bool]:
    """Return what the bystander got, the row's own outcome, and whether that was right."""
    async with scene_of(row) as scene:
        command = "-m", f"{__package__}.caller", scene.server.url
        bystander = await asyncio.create_subprocess_exec(sys.executable, *command, stdin=PIPE, stdout=PIPE)
        assert bystander.stdin and bystander.stdout
        try:
            await bystander.stdout.readline()
            outcome, is_right = await row.load(scene), True
        except WrongOutcome as error:
            outcome, is_right = str(error), False
        finally:
            bystander.stdin.close()
            printed, _ = await bystander.communicate()
    return Hearing(**json.loads(printed)), outcome, is_right


async def main(rows: list[Row]) -> bool:
    print(f"{'row':24}{'frames':>7}{'lost':>6}{'hole ms':>9}{'answered':>10}  its own outcome")
    all_pass = True
    for row in rows:
        heard, outcome, is_right = await measure(row)
        is_unharmed = (
            not heard.lost and heard.worst_hole_ms < LONGEST_HOLE_MS and heard.answered == heard.turns
        )
        all_pass &= is_right and is_unharmed
        figures = (
            f"{heard.frames:7}{heard.lost:6}{heard.worst_hole_ms:9.0f}{heard.answered:7}/{heard.turns:<2}"
        )
        marks = "HARMED. " * (not is_unharmed) + "WRONG. " * (not is_right)
        print(f"{row.name:24}{figures}  {marks}{outcome}", flush=True)
    return all_pass


if __name__ == "__main__":
    known = all_rows()
    if unknown := [name for name in sys.argv[1:] if name not in known]:
        sys.exit(f"There is no row named {unknown[0]}. Choose from: {', '.join(known)}.")
    sys.exit(not asyncio.run(main([known[name] for name in sys.argv[1:] or known])))
